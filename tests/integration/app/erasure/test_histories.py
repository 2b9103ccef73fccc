"""A property test: a random history with an erasure equals the same history without the review.

Set SOFTABSA_HISTORY_SEEDS, such as to "1 2 3", to run other histories. The texts are model-written.
"""

import os
import random
import signal
import sys
from contextlib import redirect_stdout
from copy import deepcopy
from itertools import count

import pandas as pd
import pytest
from prefect.settings import get_current_settings

from benchmarks.crashes import FORKSERVER_CONTEXT, find_differing_tables, read_published_tables
from flows.cli import cli
from flows.server.session import PREFECT_API_URL_VARIABLE
from softabsa.app.backup import has_data
from softabsa.app.modelling.labels import save_label
from softabsa.app.problems.edits import save_problem_edit
from softabsa.app.storage.decisions import save_complaint_decision
from softabsa.app.storage.releases import is_rebuild_pending
from softabsa.app.workspace import WORKSPACE_VARIABLE, Workspace
from softabsa.problems.problem import ProblemEdit
from tests.support.workspaces import find_files_containing, query_published_tables

SEEDS = list(map(int, os.environ.get("SOFTABSA_HISTORY_SEEDS", "0").split()))
MARKER, ERASED_ID = "zorblat", "erased"
TEXTS = {
    "first": "Very easy to use",
    ERASED_ID: "Money was taken from my account without my permission. The zorblat till is rude",
    "theft": "Someone withdrew money from my account without my permission",
    "queue": "The queue at the branch takes three hours",
    "fees": "The charges are too high",
    "otp": "The OTP never arrives on my phone",
    "crash": "The app crashes after the update, but support was kind",
    "token": "My meter token never came after paying",
    "last": "Transfers are fast",
}
# These tables record the sequence of runs, or compare a run with the one before it.
RUN_HISTORY_TABLES = {
    *("critical_changes", "critical_complaints", "first_published", "restatements", "alerts"),
    *("head_metrics", "labelling_functions", "model_comparisons", "model_scores", "trust_checks"),
}
# Must not exceed the number of file operations that each command makes.
MAX_KILL_POINTS = {"forget": 400, "restore": 400, "run": 300, "backup": 10}
FILE_OPERATION_EVENTS = {"os.mkdir", "os.rename", "os.remove", "os.link", "os.symlink"}


def generate_history(rng):
    """Return a list of (step name, argument). Every kind of step occurs."""

    def sample_ids(*required_ids):
        return sorted({*required_ids, *rng.sample(list(TEXTS), 3)})

    def generate_edits():
        kinds = ("import", "label", "sheet", "track", "confirm")
        return [(kind, sample_ids(*rng.choice([[], [ERASED_ID]]))) for kind in kinds]

    earlier_steps = [*generate_edits(), ("undo", None), ("backup", None), ("run", None)]
    later_steps = [*generate_edits(), ("restore", None), ("sheet", [ERASED_ID, "fees"])]
    for steps in (earlier_steps, later_steps):
        rng.shuffle(steps)
    # Import 1 is never undone, and fixes the covered days. Import 2 is the one to undo.
    first_steps = [("import", sample_ids("first", "last")), ("import", sample_ids(ERASED_ID))]
    return [*first_steps, ("run", None), *earlier_steps, ("forget", None), *later_steps]


def run_until_killed(environment, arguments, kill_point):
    """Run a command, and send SIGKILL to this process at its file operation number `kill_point`."""
    os.environ |= environment
    operation_numbers = count(1)

    def kill_at_operation(event, _arguments):
        if event in FILE_OPERATION_EVENTS and next(operation_numbers) == kill_point:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_at_operation)
    with redirect_stdout(None):
        cli(arguments)


class HistoryRunner:
    """Applies steps to a workspace in `directory`, and tracks the decisions that must survive.

    Without `has_review`, it omits the review, its erasure, and the runs, which change no input.
    """

    def __init__(self, directory, softabsa, monkeypatch, *, has_review, kill_points):
        self.directory, self.softabsa, self.monkeypatch = directory, softabsa, monkeypatch
        self.has_review, self.kill_points = has_review, kill_points
        self.decisions = {"labels": {}, "confirmed_ids": set(), "tracked_ids": {}}
        self.is_erased = False
        directory.mkdir()
        self.use_workspace("workspace")

    def use_workspace(self, name):
        self.workspace = Workspace(self.directory / name)
        self.monkeypatch.setenv(WORKSPACE_VARIABLE, str(self.workspace.root))

    def apply_step(self, index, name, review_ids):
        # Only files can still name the review once it is erased: the explorer no longer shows it.
        if review_ids and (
            not self.has_review or (self.is_erased and name not in {"import", "sheet"})
        ):
            review_ids = [review_id for review_id in review_ids if review_id != ERASED_ID]
        path, polarity = self.directory / f"{index}.csv", ("negative", "mixed")[index % 2]
        rows = pd.DataFrame({"review_id": review_ids or []}, dtype="str")
        rows["text"] = rows["review_id"].map(TEXTS)
        match name:
            case "import":
                days = rows["review_id"].map(list(TEXTS).index) + 1
                times = [f"2024-03-{day:02} 12:00:07" for day in days]
                rows.assign(reviewed_at=times, stars=1, store="play").to_csv(path, index=False)
                self.softabsa("import", path, "--app", "com.a.b")
            case "undo":
                self.softabsa("imports", "undo", 2)
            case "label":
                for review_id in review_ids:
                    save_label(self.workspace, review_id, TEXTS[review_id], {"fees": polarity})
                self.decisions["labels"] |= dict.fromkeys(review_ids, polarity)
            case "sheet":
                rows.assign(aspect="fees", polarity=polarity).to_csv(path, index=False)
                self.softabsa("labels", "import", path)
                self.decisions["labels"] |= dict.fromkeys(review_ids, polarity)
            case "confirm":
                for review_id in review_ids:
                    save_complaint_decision(self.workspace, review_id, "missing_money", "confirmed")
                self.decisions["confirmed_ids"] |= set(review_ids)
            case "track":  # the sentence is a substring of the erased review
                edit = ProblemEdit(
                    "track",
                    f"tracked-{index}",
                    f"Ticket {index}",
                    sentences=["money was taken"],
                    review_ids=review_ids,
                )
                save_problem_edit(self.workspace, edit)
                self.decisions["tracked_ids"][edit.problem_id] = review_ids
            case "run" if self.has_review:
                if self.is_killed("run", "--no-scrape"):
                    self.softabsa("run", "--no-scrape")
            case "backup":
                archive = self.directory / "backup.tar.gz"
                if self.is_killed("backup", archive):
                    assert not list(self.directory.glob("*backup*"))
                    self.softabsa("backup", archive)
                self.archived_decisions = deepcopy(self.decisions)
            case "restore":
                self.restore_backup()
            case "forget" if self.has_review:
                assert find_files_containing(self.workspace, MARKER)
                if self.is_killed("forget", ERASED_ID):
                    self.softabsa("forget", ERASED_ID)
                self.is_erased = True
        if self.is_erased:
            assert find_files_containing(self.workspace, MARKER) == [], (index, name)

    def restore_backup(self):
        target = Workspace(self.directory / "restored")
        arguments = ("restore", self.directory / "backup.tar.gz", "--into", target.root)
        if self.is_killed(*arguments) and not has_data(target):
            self.softabsa(*arguments)
        self.use_workspace("restored")
        if is_rebuild_pending(target):  # the kill interrupted the rebuild
            self.softabsa("run", "--no-scrape")
        self.decisions = self.archived_decisions

    def is_killed(self, *arguments):
        """Run a command, and return whether it was killed. Its kill point applies only once."""
        if (kill_point := self.kill_points.pop(arguments[0], None)) is None:
            self.softabsa(*arguments)
            return False
        environment = {
            PREFECT_API_URL_VARIABLE: get_current_settings().api.url,
            WORKSPACE_VARIABLE: str(self.workspace.root),
        }
        process = FORKSERVER_CONTEXT.Process(
            target=run_until_killed, args=[environment, list(map(str, arguments)), kill_point]
        )
        process.start()
        process.join()
        print(f"{arguments[0]}: kill point {kill_point}, exit code {process.exitcode}")
        assert process.exitcode == -signal.SIGKILL, "kill_point exceeds the operation count"
        return True

    def assert_decisions_published(self):
        def query_rows(sql):
            return set(query_published_tables(self.workspace, sql).itertuples(index=False))

        published_ids = {review_id for (review_id,) in query_rows("select review_id from reviews")}
        assert ERASED_ID not in published_ids
        assert query_rows(
            "select review_id, polarity from review_aspects"
            " where is_labelled and aspect_id = 'fees'"
        ) == {label for label in self.decisions["labels"].items() if label[0] in published_ids}
        assert query_rows(
            "select review_id from critical_complaints where status = 'confirmed'"
        ) == {(review_id,) for review_id in self.decisions["confirmed_ids"] & published_ids}
        assert query_rows(
            "select problem_id, len(examples) from problems"
            " where origin = 'tracked' and list_contains(examples, 'money was taken')"
        ) == {
            (problem_id, 1 + len(published_ids.intersection(review_ids)))
            for problem_id, review_ids in self.decisions["tracked_ids"].items()
        }


@pytest.mark.parametrize("seed", SEEDS)
def test_forget_leaves_the_tables_of_a_history_without_the_review(
    seed, prefect_server, softabsa, tmp_path, monkeypatch
):
    rng = random.Random(seed)
    history = generate_history(rng)
    # The distribution is log-uniform, because the warehouse changes during the first operations.
    kill_points = {
        command: round(MAX_KILL_POINTS[command] ** rng.random())
        for command in ("forget", rng.choice(["restore", "restore", "run", "backup"]))
    }
    tables = []
    for has_review in (True, False):
        runner = HistoryRunner(
            tmp_path / f"has_review_{has_review}",
            softabsa,
            monkeypatch,
            has_review=has_review,
            kill_points=kill_points if has_review else {},
        )
        for index, (name, review_ids) in enumerate(history):
            runner.apply_step(index, name, review_ids)
        softabsa("run", "--no-scrape")
        assert find_files_containing(runner.workspace, MARKER) == []
        runner.assert_decisions_published()
        tables.append(read_published_tables(runner.workspace))
    differing_tables = {name.removesuffix(".parquet") for name in find_differing_tables(*tables)}
    assert differing_tables <= RUN_HISTORY_TABLES
