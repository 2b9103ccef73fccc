import sys

import pandas as pd
import pytest
from click.testing import CliRunner
from nltk.corpus import LazyCorpusLoader, WordListCorpusReader

from flows.cli.study import study as study_command
from softabsa.app.modelling.study_file import read_labelled_texts
from softabsa.exceptions import SoftabsaError
from softabsa.study import corpus, experiments, topics
from softabsa.study.corpus import GoldLabel


@pytest.fixture
def reviews_file(tmp_path):
    path = tmp_path / "reviews.csv"
    path.write_text("Bank,Review\nGCB Bank,first\nCalBank,second\nGCB Bank,\nGCB Bank,third\n")
    return path


def test_read_labelled_texts_keeps_order_and_matches_app_case_insensitively(reviews_file):
    assert read_labelled_texts(reviews_file).texts == ["first", "second", "third"]
    assert read_labelled_texts(reviews_file, "gcb bank").texts == ["first", "third"]


def test_read_labelled_texts_lists_available_apps_for_unknown_app(reviews_file):
    with pytest.raises(SoftabsaError, match=r"of Hubtel.*GCB Bank, CalBank"):
        read_labelled_texts(reviews_file, "Hubtel")


def test_read_labelled_texts_requires_app_column_only_to_filter_by_app(reviews_file):
    reviews_file.write_text("text\nfirst\n")
    assert read_labelled_texts(reviews_file).texts == ["first"]
    with pytest.raises(SoftabsaError, match="Leave out --app"):
        read_labelled_texts(reviews_file, "GCB Bank")


def test_read_labelled_texts_groups_labels_by_text_and_reports_invalid_rows(reviews_file):
    reviews_file.write_text(
        "text,aspect,sentiment\na,login,Negative\na,fees,positive\nb,,positive\nc,,\n"
        "d,login; fees,negative\ne,login; fees,mixed; neutral\nf,login,0.7\n"
        "g,login,positive; negative\n"
    )
    result = read_labelled_texts(reviews_file)
    assert result.labels == {
        "a": [GoldLabel("login", "negative"), GoldLabel("fees", "positive")],
        "b": [GoldLabel("", "positive")],
        "d": [GoldLabel("login", "negative"), GoldLabel("fees", "negative")],
        "e": [GoldLabel("login", "mixed"), GoldLabel("fees", "neutral")],
    }
    assert result.invalid_row_numbers == [8, 9]


@pytest.mark.parametrize("name", ["reviews.csv", "absent/study.html"])
def test_study_command_rejects_invalid_output_path(reviews_file, name):
    original_content = reviews_file.read_text()
    result = CliRunner().invoke(
        study_command, [str(reviews_file), "--out", str(reviews_file.parent / name)]
    )
    assert result.exit_code == 2
    assert "--out" in result.output
    assert reviews_file.read_text() == original_content


def test_load_tokeniser_error_includes_download_command(monkeypatch):
    missing_corpus = LazyCorpusLoader("absent", WordListCorpusReader, ".*")
    monkeypatch.setattr(corpus, "stopwords", missing_corpus)
    with pytest.raises(SoftabsaError) as error:
        corpus.load_tokeniser()
    assert f"{sys.executable} -m nltk.downloader stopwords wordnet" in str(error.value)


def test_study_command_writes_page_for_sampled_file_without_positive_reviews(
    reviews_file, workspace, generate_reviews, monkeypatch
):
    monkeypatch.setattr("flows.cli.study.load_tokeniser", lambda: str.split)
    monkeypatch.setattr(experiments, "MAX_STUDY_REVIEWS", 70)
    monkeypatch.setattr(experiments, "MAX_SAMPLE_REVIEWS", 50)
    monkeypatch.setattr(topics, "N_PAPER_REPLICATES", 2)
    monkeypatch.chdir(reviews_file.parent)
    texts = ["too short", *generate_reviews(90, n_positive=0)]
    pd.DataFrame({"content": texts, "polarity": ["good", "negative", *[""] * 89]}).to_csv(
        reviews_file, index=False
    )

    result = CliRunner().invoke(
        study_command, [str(reviews_file), "--limit", "80"], catch_exceptions=False
    )

    assert "Studied 80 usable reviews of the 81 read." in result.output
    page = (reviews_file.parent / "study.html").read_text(encoding="utf-8")
    assert "unlabelled: 1, first at row 2." in result.output
    assert "Too few reviews are labelled: 1 of" in page
    assert "No head was trained" in page
    assert "sample of 70 of the 80" in page
    assert "sample of 50 of the 80" in page
