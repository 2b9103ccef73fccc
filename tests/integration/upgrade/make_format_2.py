"""Write format-2.tar.xz, the backup of a workspace. It runs only in a checkout of commit d0af237:

    SOFTABSA_HOME=EMPTY_DIRECTORY PYTHONPATH=. python make_format_2.py format-2.tar.xz

The workspace has scraped and imported reviews, an edited review, alerts and two releases. Each kind
of decision (label, draw, problem, critical) is in the second release, and also pending in
decisions/. All reviews and labels are model-written.

The settings and the pretrained models are the defaults. The bundled encoder (11 MB) is replaced by
a pruned copy in the same file format, so the stored models load only from the workspace's copy.
"""

import lzma
import shutil
import sys
import tarfile
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
from click.testing import CliRunner
from softabsa.encoding.difference import DIFFERENCE_FILE
from softabsa.named.adapted_encoder import KNOWN_VECTORS_FILE, AdaptedEncoder
from starlette.testclient import TestClient
from tasks.explorer.app import explorer_app
from tasks.home import Home, utc_now
from tasks.play.stand_in import stand_in
from tests.small_night import published, set_up, small_reviews

from flows.cli import cli
from softabsa.named import shipped

IMPORTED_REVIEWS = {
    "debit-1": "Money was taken from my account without my permission",
    "debit-2": "I was debited twice for one payment",
    "missing-1": "My transfer was debited but the recipient never got the money",
    "missing-2": "I deposited 200 cedis and it never reflected in my account",
    "meter-1": "I paid for electricity and the meter token never came",
    "meter-2": "Bought prepaid power but no token was sent for my meter",
    "meter-3": "No meter token after paying for electricity",
    "queue-1": "The queue at the branch takes three hours",
    "queue-2": "I waited all morning in the branch queue",
    "label-1": "The monthly charge is too high but the staff were kind",
    "label-2": "I opened this account in March",
    "label-3": "Signing in takes five attempts",
    "label-4": "The statement arrives late every month",
}


def run_command(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    print(result.output)


def write_pruned_encoder(output_directory, texts):
    """Copy the bundled encoder without its differences of weight matrices.

    The readout is refitted by ridge regression to give the bundled encoder's logits on `texts`.
    """
    bundled = shipped.shipped_encoder()
    shutil.copytree(bundled.folder, output_directory)
    (output_directory / KNOWN_VECTORS_FILE).unlink()
    with np.load(bundled.folder / DIFFERENCE_FILE) as difference:
        arrays = {
            name: array if array.ndim < 2 else np.zeros_like(array)
            for name, array in difference.items()
        }
    np.savez_compressed(output_directory / DIFFERENCE_FILE, allow_pickle=False, **arrays)
    pruned = AdaptedEncoder.load(output_directory)
    source, target = (
        np.column_stack([encoder.encode(texts), np.ones(len(texts))])
        for encoder in (pruned, bundled)
    )
    mapping = np.linalg.solve(source.T @ source + 0.02 * np.eye(source.shape[1]), source.T @ target)
    replace(
        pruned,
        mention_weights=(mapping @ bundled.mention_weights).astype(np.float32),
        polarity_weights=(mapping @ bundled.polarity_weights).astype(np.float32),
    ).save()
    pruned.remember(texts[:20])


def import_reviews():
    """Import IMPORTED_REVIEWS, and one row with invalid stars for the quarantine."""
    rows = pd.DataFrame(IMPORTED_REVIEWS.items(), columns=["review_id", "text"]).assign(stars=1)
    rows.loc[len(rows)] = ["invalid-1", "Nine stars", 9]
    rows["reviewed_at"] = utc_now() - pd.to_timedelta(48 + 7 * rows.index, unit="h")
    rows.to_csv(scratch / "export.csv", index=False)
    run_command("import", scratch / "export.csv", "--app", "com.example.trotropay")


def save_label(review_id, **polarities):
    """Submit the explorer's form, which writes a decision file; `labels import` writes none."""
    form = {f"is-{aspect_id}": polarity for aspect_id, polarity in polarities.items()}
    client = TestClient(explorer_app(workspace), follow_redirects=False)
    assert client.post("/correct", data={"id": review_id, **form}).status_code == 303


def save_released_decisions():
    run_command("labels", "sample", "--size", 5, "--out", scratch / "sample-1.csv")
    (scratch / "labels.csv").write_text(
        "review_id,aspect,polarity\nlabel-1,fees; support,negative; positive\nlabel-2,none,\n"
    )
    run_command("labels", "import", scratch / "labels.csv")
    save_label("label-3", login="mixed")
    run_command(
        "track", "Meter tokens", "the meter token never came", "no token after paying for power"
    )
    run_command("track", "Branch queues", "queue-1", "queue-2", "--aspect", "support", "--fault")
    found_ids = published(workspace, "from problems where origin = 'found'")["problem_id"]
    run_command("problems", "rename", found_ids.iloc[0], "Lost cedis")
    run_command("problems", "rename", "app_slow", "Sluggish")
    run_command("problems", "merge", "slow_to_load", "app_slow")
    run_command("problems", "hide", "account_fees")
    run_command("problems", "hide", "too_many_ads")
    run_command("critical", "confirm", "debit-1", "--aspect", "unauthorised_debits")
    run_command("critical", "reject", "missing-1", "--aspect", "missing_money")


def save_pending_decisions():
    run_command("labels", "sample", "--size", 5, "--out", scratch / "sample-2.csv")
    save_label("label-4", records="negative")
    run_command("track", "Late statements", "label-4", "my statement is always late")
    run_command("problems", "rename", "fees_too_high", "Expensive")
    run_command("problems", "merge", "app_freezes", "app_crashes")
    run_command("problems", "hide", "marketing_spam")
    run_command("problems", "restore", "too_many_ads")
    run_command("critical", "confirm", "missing-2", "--aspect", "missing_money")
    run_command("critical", "reject", "debit-2", "--aspect", "unauthorised_debits")


def write_archive(output_path):
    """Recompress the output of `softabsa backup`, without the names of the files' owners."""
    run_command("backup", scratch / "backup.tar.gz")
    with (
        tarfile.open(scratch / "backup.tar.gz") as backup,
        tarfile.open(output_path, "w:xz", preset=9 | lzma.PRESET_EXTREME) as archive,
    ):
        for member in backup:
            content = backup.extractfile(member) if member.isfile() else None
            archive.addfile(member.replace(uid=0, gid=0, uname="", gname=""), content)


workspace, scratch, reviews = Home.locate(), Path(mkdtemp()), small_reviews()
write_pruned_encoder(scratch / "encoder", [*reviews["text"].dropna(), *IMPORTED_REVIEWS.values()])
shipped.SHIPPED = scratch / "encoder"
with stand_in(reviews) as play:
    set_up(workspace, play.base_url)
    import_reviews()
    run_command("run")
    save_released_decisions()
    play.edit(reviews["review_id"].iloc[-1], stars=1, text="Edited: the charges are too high now")
    run_command("run")
save_pending_decisions()
for report in workspace.reports.iterdir():
    report.write_text("<html></html>")  # each holds megabytes of Evidently's JavaScript
write_archive(sys.argv[1])
