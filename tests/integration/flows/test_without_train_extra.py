"""An installation without the `train` extra. `.ci/try-wheel` repeats some cases without torch."""

import sys

import pytest

from softabsa import SoftAspectABSA
from softabsa.app.storage.releases import read_current_release
from softabsa.encoding.model_files import DEFAULT_ENCODER, fetch_model
from softabsa.exceptions import SoftabsaError
from softabsa.named.fine_tuning import FineTuningJob
from tests.support.workspaces import (
    load_small_review_sample,
    query_published_tables,
    write_workspace_settings,
)

INSTALL_ADVICE = r"requires the `train` extra\. Run `pip install '\.\[train\]'`"


@pytest.fixture(autouse=True)
def uninstall_train_extra(monkeypatch):
    """None in sys.modules makes a module impossible to find or import."""
    for module in ("transformers", "imblearn"):
        monkeypatch.setitem(sys.modules, module, None)


def test_run_keeps_the_encoder_until_the_extra_is_installed(
    fitted_workspace, softabsa, monkeypatch
):
    other_encoder = fetch_model(DEFAULT_ENCODER)  # a directory, unlike the default
    encoders = set(fitted_workspace.encoders_directory.iterdir())
    write_workspace_settings(
        fitted_workspace, extra_settings=f'[model]\nencoder = "{other_encoder}"\n'
    )
    output = softabsa("run", "--no-scrape")
    assert f"was not fine-tuned, although `model.encoder` is {other_encoder}" in output
    assert "pip install '.[train]'" in output
    assert set(fitted_workspace.encoders_directory.iterdir()) == encoders
    assert query_published_tables(fitted_workspace, "from runs where is_current")[
        "status"
    ].tolist() == ["completed"]

    def stop_fine_tuning(*_):
        raise SoftabsaError("Fine-tuning started.")

    for module in ("transformers", "imblearn"):
        del sys.modules[module]
    monkeypatch.setattr(FineTuningJob, "load_or_train_encoder", stop_fine_tuning)
    with pytest.raises(SoftabsaError, match="Fine-tuning started"):
        softabsa("run", "--no-scrape")


@pytest.mark.parametrize("setting", ['substrate = "etm"', '[model]\noversampler = "smote"'])
def test_run_error_names_the_extra_that_a_setting_requires(fitted_workspace, softabsa, setting):
    release = read_current_release(fitted_workspace)
    write_workspace_settings(fitted_workspace, extra_settings=setting)
    with pytest.raises(SoftabsaError, match=INSTALL_ADVICE):
        softabsa("run", "--no-scrape")
    assert read_current_release(fitted_workspace) == release


def test_study_error_names_the_missing_extra(workspace, softabsa, tmp_path):
    load_small_review_sample().to_csv(tmp_path / "reviews.csv")
    with pytest.raises(SoftabsaError, match=INSTALL_ADVICE):
        softabsa("study", tmp_path / "reviews.csv", "--out", tmp_path / "study.html")


def test_estimator_learns_a_new_taxonomy_on_the_bundled_encoder(tmp_path):
    (taxonomy := tmp_path / "cafe.toml").write_text(
        '[[aspects]]\nid = "coffee"\nname = "Coffee"\nterms = ["coffee"]\n'
        'examples = ["the coffee is bitter", "my latte was cold"]'
    )
    absa = SoftAspectABSA(taxonomy=taxonomy, cache_dir=tmp_path)
    with pytest.warns(UserWarning, match=INSTALL_ADVICE):
        absa.fit([*load_small_review_sample()["text"][:60], "the coffee is cold"])
    mentions = absa.predict(["the coffee is cold and bitter"]).query("kind == 'named'")
    assert mentions[["aspect_id", "polarity"]].to_numpy().tolist() == [["coffee", "negative"]]
