"""Made format-1.tar.xz, the backup of a home. It runs only in a checkout of commit 434b569.

The home has model-written reviews, an edit, labels, alerts, two releases and a pinned model. Its
encoder is a tiny one, so that the archive is small enough to commit.
"""

import gzip
import lzma
import sys
from pathlib import Path
from tempfile import mkdtemp

import pandas as pd
import torch
from click.testing import CliRunner
from tasks.home import Home
from tasks.play.stand_in import stand_in
from tests.small_night import set_up, small_reviews
from transformers import AutoTokenizer, BertConfig, BertModel, BertTokenizer

from flows.cli import cli


def softabsa(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output


def write_tiny_encoder(folder, texts):
    full = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    tokens = sorted({*full.all_special_tokens, *full.tokenize(" ".join(texts))})
    vocabulary = {token: n for n, token in enumerate(tokens)}
    BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    torch.manual_seed(0)
    size = {"hidden_size": 32, "num_attention_heads": 2, "intermediate_size": 32}
    config = BertConfig(
        vocab_size=len(vocabulary), pad_token_id=vocabulary["[PAD]"], num_hidden_layers=1, **size
    )
    BertModel(config).save_pretrained(folder)


home, scratch, reviews = Home.locate(), Path(mkdtemp()), small_reviews()
write_tiny_encoder(Path("tiny-encoder"), reviews["text"])
with stand_in(reviews) as play:
    set_up(home, play.base_url)
    usual = home.settings_file.read_text()
    home.settings_file.write_text(
        usual.replace("epochs = 1", 'epochs = 20\nencoder = "tiny-encoder"')
    )
    softabsa("run")
    play.edit(reviews["review_id"].iloc[-1], stars=1, text="Edited: the charges are too high now")
    labelled = reviews[reviews["text"].str.contains("charges")].head(6)
    labels = pd.DataFrame({"review_id": labelled["review_id"], "aspect": "fees"})
    labels.assign(polarity="negative").to_csv(scratch / "labels.csv", index=False)
    softabsa("labels", "import", scratch / "labels.csv")
    softabsa("run")
softabsa("rollback")
home.settings_file.write_text(usual)
for report in home.reports.iterdir():
    report.write_text("<html></html>")  # each holds megabytes of Evidently's own script
softabsa("backup", scratch / "backup.tar.gz")
Path(sys.argv[1]).write_bytes(
    lzma.compress(gzip.decompress((scratch / "backup.tar.gz").read_bytes()))
)
