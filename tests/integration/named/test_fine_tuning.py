import pytest

from softabsa import SoftAspectABSA
from softabsa.exceptions import NotEnoughReviewsError
from softabsa.named.fine_tuning import FineTuningJob

CAFE_TAXONOMY = """
[[aspects]]
id = "price"
name = "Price"
terms = ["fees"]
[[aspects]]
id = "service"
name = "Service"
terms = ["slow"]
"""


def test_fit_fine_tunes_once_for_new_domain_and_reuses_encoder(
    tiny_encoder_directory, tmp_path, monkeypatch
):
    (taxonomy_file := tmp_path / "cafe.toml").write_text(CAFE_TAXONOMY)
    absa = SoftAspectABSA(
        taxonomy=taxonomy_file,
        encoder=str(tiny_encoder_directory),
        epochs=1,
        cache_dir=tmp_path / "cache",
    )
    reviews = ["the fees are high", "so slow", "my code never came", "the fees are so high"] * 25
    with pytest.raises(NotEnoughReviewsError, match="at least 100 reviews; got 4"):
        absa.fit(reviews[:4])
    encoder = absa.fit(reviews).model_.encoder
    assert encoder.layout.aspect_ids == ("price", "service")

    monkeypatch.setattr(
        FineTuningJob,
        "load_or_train_encoder",
        lambda *_: pytest.fail("The encoder was fine-tuned again."),
    )
    taxonomy_file.write_text(
        CAFE_TAXONOMY + '[[aspects]]\nid = "wifi"\nname = "Wi-Fi"\nexamples = ["my code"]'
    )
    assert absa.fit(reviews).model_.encoder.directory == encoder.directory
    assert absa.model_.taxonomy.aspect_ids == ["price", "service", "wifi"]
