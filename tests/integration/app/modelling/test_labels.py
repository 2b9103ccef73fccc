import pandas as pd
import pytest

from softabsa.app.modelling.labels import read_labels
from softabsa.app.storage.warehouse import connect_warehouse
from softabsa.exceptions import SoftabsaError
from softabsa.taxonomy.schema import Taxonomy
from tests.support.workspaces import load_small_review_sample, query_published_tables


def read_stored_labels(workspace, taxonomy=None):
    with connect_warehouse(workspace) as db:
        labels = read_labels(db, Taxonomy.load(taxonomy))
    return None if labels is None else labels.fillna("").values.tolist()


def test_labels_sample_writes_excel_bom_and_never_overwrites(fitted_workspace, softabsa, tmp_path):
    softabsa("labels", "sample", "--size", 60, "--out", sheet := tmp_path / "sheet.csv")
    assert sheet.read_bytes().startswith(b"\xef\xbb\xbf")
    assert pd.read_csv(sheet)["text"].nunique() == 60
    with pytest.raises(SoftabsaError, match="may hold labels"):
        softabsa("labels", "sample", "--out", sheet)


def test_labels_import_merges_polarities_masks_text_and_follows_renamed_aspect(
    workspace, softabsa, tmp_path
):
    (sheet := tmp_path / "sheet.csv").write_text(
        "review_id,aspect,polarity,text\n"
        "a,login; fees,negative; positive,call 0244123456\n"
        "a,fees,negative,\n"
        "b,none,,hello\n"
    )
    softabsa("labels", "import", sheet)
    taxonomy_path = tmp_path / "renamed.toml"
    taxonomy_path.write_text('extends = "built-in"\n[[aspects]]\nid = "cost"\nformerly = ["fees"]')
    assert read_stored_labels(workspace, taxonomy_path) == [
        ["a", "cost", "mixed", "call [phone]"],
        ["a", "login", "negative", "call [phone]"],
        ["b", "", "", "hello"],
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b,loging,negative,x", "Row 3 has the unknown aspect 'loging'"),
        ("b,login,bad,x", "Row 3 has the invalid polarity 'bad'"),
        ("b,login,,x", "Row 3 has the invalid polarity ''"),
        ("a,login,negative,y", "Row 3 gives a second text"),
        ("b,login,negative,", "'b', which is not stored"),
    ],
)
def test_labels_import_stores_nothing_if_any_row_is_invalid(
    workspace, softabsa, tmp_path, row, message
):
    (tmp_path / "sheet.csv").write_text(
        f"review_id,aspect,polarity,text\na,fees,negative,x\n{row}\n"
    )
    with pytest.raises(SoftabsaError, match=message):
        softabsa("labels", "import", tmp_path / "sheet.csv")
    assert read_stored_labels(workspace) is None


def test_predict_command_matches_published_rows(fitted_workspace, softabsa, tmp_path):
    edge_cases = pd.DataFrame(
        {"review_id": ["blank", "amharic", "=x"], "text": ["", "ጥሩ ነው", "=cmd() high fees"]}
    )
    pd.concat([load_small_review_sample()[:40], edge_cases]).to_csv(
        tmp_path / "in.csv", index=False
    )
    softabsa("predict", tmp_path / "in.csv", "--out", tmp_path / "out.csv")
    predictions = pd.read_csv(tmp_path / "out.csv").set_index("review_id")
    assert predictions.loc["amharic", ["language", "reading"]].tolist() == [
        "am",
        "unknown_language",
    ]
    assert pd.isna(predictions.loc["amharic", "polarity"])
    assert set(predictions.loc[["'=x"], "evidence"]) == {"'=cmd() high fees"}
    rows = query_published_tables(
        fitted_workspace, "select review_id, aspect_id, polarity from review_aspects"
    )
    demo_predictions = predictions[predictions.index.str.startswith("demo")].dropna(subset="aspect")
    assert set(demo_predictions[["aspect", "polarity"]].itertuples()) == set(
        rows[rows["review_id"].isin(predictions.index)].itertuples(index=False)
    )


def test_labels_import_attaches_label_to_matching_review_version(workspace, softabsa, tmp_path):
    (tmp_path / "reviews.csv").write_text(
        "review_id,app_id,text,stars,date\n"
        "r,com.example.a,cannot log in,1,2024-01-01\n"
        "r,com.example.a,all is well now,5,2024-02-01\n"
    )
    softabsa("import", tmp_path / "reviews.csv")
    for rows in ("r,login,negative,cannot log in\n1,fees,negative,dear", "1,fees,positive,cheap"):
        (tmp_path / "sheet.csv").write_text(f"review_id,aspect,polarity,text\n{rows}\n")
        softabsa("labels", "import", tmp_path / "sheet.csv")
    assert [text for *_, text in read_stored_labels(workspace)] == [
        "dear",
        "cheap",
        "cannot log in",
    ]
