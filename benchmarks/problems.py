"""Accuracy of grouping reviews by problem, and persistence of discovered problems across refits.

    python -m benchmarks.problems PART... [--workspace WORKSPACE] [--tuning]

WORKSPACE has a completed run on africa.csv and Airtel Money. The parts `banking77` and `bertopic`
need no workspace, and `bertopic` needs the BERTopic extra.
"""

import argparse
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import AgglomerativeClustering
from sklearn.metrics import adjusted_mutual_info_score

from benchmarks.data import is_for_tuning, read_label_split, read_labels
from benchmarks.product import print_table, query_published_database
from softabsa.app.problems.edits import load_published_matcher
from softabsa.app.storage.model_registry import load_published_model
from softabsa.app.workspace import Workspace
from softabsa.encoding.encoder import SentenceEncoder
from softabsa.predictions import COMPLAINT_POLARITIES
from softabsa.problems.discovery import fit_problems
from softabsa.problems.finder import ProblemFinder
from softabsa.problems.reports import add_time_ranks, extract_complaints, match_complaints
from softabsa.taxonomy.schema import Taxonomy

# The app id of Airtel Money starts with "ke.".
APP_FILTER_BY_LABEL_FILE = {
    "problems-africa.csv": "app_id not like 'ke.%'",
    "problems-mobile-money.csv": "app_id like 'ke.%'",
}
N_REFITS = 12
LAST_REFIT_DATE = pd.Timestamp("2025-06-09")  # the last day of africa.csv


@dataclass
class ProblemBenchmark:
    """The benchmark parts that need a workspace."""

    workspace: Path
    is_tuning: bool
    """Whether to evaluate on the tuning half of the labels instead of the test half."""

    @cached_property
    def model(self):
        """The published model of the workspace."""
        return load_published_model(Workspace(self.workspace)).model

    def load_complaints(self, app_filter, review_ids=None):
        """Return the negative and mixed reviews that satisfy the SQL `app_filter`, and a table of
        their complaining statements, whose column `review` is a row position in the reviews.
        """
        reviews = query_published_database(
            self.workspace,
            "select review_id, app_id, reviewed_at, text from reviews"
            f" where polarity in {COMPLAINT_POLARITIES} and {app_filter} order by md5(review_id)",
        )
        if review_ids is not None:
            reviews = reviews[reviews["review_id"].isin(review_ids)].reset_index(drop=True)
        complaints = extract_complaints(self.model, reviews["text"].tolist())
        return reviews, add_time_ranks(complaints, reviews)

    def fit_matcher(self, complaints, taxonomy, previous_problems=()):
        """Return the matcher of the problems of `taxonomy` and those discovered in `complaints`."""
        return fit_problems(self.model, taxonomy, complaints, previous_problems=previous_problems)

    def evaluate_pairs(self):
        """Yield pairwise metrics for each label file and grouping method."""
        published_matcher = load_published_matcher(Workspace(self.workspace))
        for name, app_filter in APP_FILTER_BY_LABEL_FILE.items():
            labels = read_label_split(name, self.is_tuning)
            no_catalogue = Taxonomy.load().model_copy(update={"catalogue": False})
            reviews, complaints = self.load_complaints(app_filter, review_ids=labels["review_id"])
            matchers = {
                "Published problems": published_matcher,
                "No catalogue": self.fit_matcher(self.load_complaints(app_filter)[1], no_catalogue),
            }
            methods = {
                method: match_complaints(matcher, complaints, self.model.encoder.encode).join(
                    reviews, on="review"
                )
                for method, matcher in matchers.items()
            }
            methods["Named aspects"] = query_published_database(
                self.workspace, "select review_id, aspect_id as problem_id from complaints"
            )
            for method, reports in methods.items():
                yield {"Labels": name, "Method": method} | compute_pair_metrics(labels, reports)

    def evaluate_refits(self):
        """Yield, for each weekly refit, how many discovered problems keep their id and name."""
        reviews, complaints = self.load_complaints(app_filter="true")
        times = reviews["reviewed_at"].to_numpy()[complaints["review"]]
        discovered, initial = [], None
        for weeks_ago in range(N_REFITS, -1, -1):
            as_of = LAST_REFIT_DATE - pd.Timedelta(weeks=weeks_ago)
            before = {(problem.id, problem.name) for problem in discovered}
            matcher = self.fit_matcher(complaints[times <= as_of], Taxonomy.load(), discovered)
            discovered = [problem for problem in matcher.problems if problem.origin == "found"]
            after = {(problem.id, problem.name) for problem in discovered}
            initial = initial or after
            yield {
                "As of": as_of.date(),
                "Discovered": len(after),
                "Kept from the week before": f"{len(before & after)} of {len(before)}",
                "Kept from the first": f"{len(initial & after)} of {len(initial)}",
            }

    def list_largest_problems(self):
        """Yield each app's ten largest problems, with ten clauses each for manual inspection."""
        largest_problems = query_published_database(
            self.workspace,
            "select app_name, problem_name, count(*) as reports,"
            " array_to_string(list(evidence order by md5(review_id))[:10], ' ¦ ') as evidence"
            " from review_problems group by app_name, problem_name"
            " qualify row_number() over (partition by app_name order by reports desc) <= 10"
            " order by app_name, reports desc",
        )
        yield from largest_problems.to_dict("records")


def compute_pair_metrics(labels, reports, n_resamples=1000):
    """Return F1, precision and recall on pairs of reviews that share a problem.

    The interval is from a Poisson bootstrap of the reviews.
    """
    ids = pd.Index(labels["review_id"].unique())
    true_pairs = _build_pair_matrix(ids, labels.groupby("problem")["review_id"])
    predicted = _build_pair_matrix(
        ids, reports[reports["review_id"].isin(ids)].groupby("problem_id")["review_id"]
    )

    def compute_f1(weights):
        return (
            2
            * weights
            @ (true_pairs * predicted)
            @ weights
            / (weights @ (true_pairs + predicted) @ weights)
        )

    bootstrap_weights = np.random.default_rng(0).poisson(1, (n_resamples, len(ids)))
    low, high = np.percentile([compute_f1(weights) for weights in bootstrap_weights], [2.5, 97.5])
    return {
        "F1": compute_f1(np.ones(len(ids))),
        "95% interval": f"{low:.2f} to {high:.2f}",
        "Precision": (true_pairs * predicted).sum() / predicted.sum(),
        "Recall": (true_pairs * predicted).sum() / true_pairs.sum(),
    }


def _build_pair_matrix(ids, groups):
    """Return an upper triangular matrix over `ids`, with 1 where two reviews share a group."""
    is_pair = np.zeros((len(ids), len(ids)))
    for _, members in groups:
        for pair in combinations(sorted(ids.get_indexer(members.unique())), 2):
            is_pair[pair] = 1
    return is_pair


def evaluate_on_banking77(methods):
    """Yield each method's adjusted mutual information (AMI) with the 77 intents of Banking77.

    It is computed on all intents, and on the half of them that was not used for tuning.
    """
    questions = read_labels("banking77.csv")
    intents, is_unseen = questions["category"], ~questions["category"].map(is_for_tuning)
    for method, cluster_texts in methods.items():
        labels = np.asarray(cluster_texts(questions["text"].tolist()))
        yield {
            "Method": method,
            "Groups": labels.max() + 1,
            "Ungrouped": (labels < 0).mean(),
            "AMI": f"{adjusted_mutual_info_score(intents, labels):.3f}",
            "AMI, unseen intents": (
                f"{adjusted_mutual_info_score(intents[is_unseen], labels[is_unseen]):.3f}"
            ),
        }


def cluster_with_ward(texts):
    """Return Ward cluster labels for `texts`, given the true number of intents."""
    return AgglomerativeClustering(n_clusters=77).fit_predict(SentenceEncoder().transform(texts))


def cluster_with_bertopic(texts):
    """Return BERTopic's cluster labels for `texts`."""
    from bertopic import BERTopic  # optional dependency

    model = BERTopic()
    model.umap_model.random_state = 0
    return model.fit_transform(texts, SentenceEncoder().transform(texts))[0]


def main():
    """Print the table of each requested part."""
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["same-problem", "refits", "largest", "banking77", "bertopic"]
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--workspace", type=Path)
    parser.add_argument("--tuning", action="store_true", help="evaluate on the tuning half")
    options = parser.parse_args()
    benchmark = ProblemBenchmark(options.workspace, options.tuning)
    rows = {
        "same-problem": benchmark.evaluate_pairs(),
        "refits": benchmark.evaluate_refits(),
        "largest": benchmark.list_largest_problems(),
        "banking77": evaluate_on_banking77(
            {
                "ProblemFinder": ProblemFinder().fit_predict,
                "Ward, given 77 clusters": cluster_with_ward,
            }
        ),
        "bertopic": evaluate_on_banking77({"BERTopic": cluster_with_bertopic}),
    }
    for part in options.parts:
        print_table(part, rows[part])


if __name__ == "__main__":
    main()
