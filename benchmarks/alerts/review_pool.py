"""Sampling of simulated reviews, audits and predictions from a workspace's scored reviews."""

import numpy as np
import pandas as pd
from scipy.special import logit

from benchmarks.replay import KNOWN_INCIDENTS
from softabsa.model.fitted import POOLED_ASPECT_ID

HISTORY_DAYS = 365  # the length of the history before the first simulated run
# A burst day has at least this multiple of the median daily count, and at least this many reviews.
# Most such days are real events.
MIN_BURST_RATIO, MIN_BURST_REVIEWS = 3, 25
N_REPLICATES = 500  # the bootstrap resamples from which one I_stab is estimated
I_STAB_STANDARD_DEVIATION = 0.04  # of the true value between runs, in addition to sampling error
RETRAINING_NOISE = 0.3  # the standard deviation of the noise added to each polarity logit


class ReviewPool:
    """The scored reviews of a workspace, and a random generator with which to sample them.

    The sampling methods return arrivals: one row per simulated review, with the `review_id` that it
    copies, its own `new_id` and its `reviewed_at`.
    """

    def __init__(self, scored, seed):
        self.scored, self.rng = scored, np.random.default_rng(seed)
        tables = scored.tables
        self.reviews = tables["reviews"].merge(tables["review_predictions"], on="review_id")
        named_aspects = tables["aspects"].query("kind == 'named'")
        mentions = tables["mentions"].merge(named_aspects[["aspect_id", "is_fallback"]])
        pooled_predictions = (
            tables["review_predictions"]
            .query("reading == 'opinion'")
            .assign(aspect_id=POOLED_ASPECT_ID)
        )
        # Polarity predictions, per aspect and for the whole review, with the stars as ground truth.
        self.predictions = (
            pd.concat([pooled_predictions, mentions])[["review_id", "aspect_id", "p_positive"]]
            .merge(self.reviews.query("stars != 3")[["review_id", "app_id", "stars"]])
            .eval("is_positive = stars > 3")
        )
        complaints = mentions.query("polarity in ('negative', 'mixed') and not is_fallback")
        self.complaints = complaints.merge(self.reviews[["review_id", "app_id"]])
        self.audit = tables["history.stability_audits"].iloc[-1:]  # the latest, as a one-row frame

    def sample_reviews(self, days, volume):
        """Sample a Poisson number of reviews, with mean `volume`, for each of `days`."""
        dates = np.repeat(days, self.rng.poisson(volume, len(days)))
        review_ids = self.reviews["review_id"].sample(
            len(dates), replace=True, random_state=self.rng
        )
        new_ids = [f"{day}-{index}" for index, day in enumerate(dates)]
        return pd.DataFrame(
            {
                "review_id": review_ids.to_numpy(),
                "new_id": new_ids,
                "reviewed_at": pd.to_datetime(dates),
            }
        )

    def shuffle_days(self, days, with_bursts):
        """Fill `days` with whole days of each app's last year, sampled without replacement.

        The days of known incidents are excluded, and so are burst days unless `with_bursts` is set.
        An app with fewer than `len(days)` remaining days is omitted.
        """
        arrivals = []
        for app_id, reviews in self.reviews.groupby("app_id"):
            written_on = reviews["reviewed_at"].dt.normalize()
            daily_counts = written_on.value_counts().sort_index().asfreq("D", fill_value=0)
            daily_counts = daily_counts[-HISTORY_DAYS:]
            is_burst = daily_counts >= max(
                MIN_BURST_RATIO * daily_counts.median(), MIN_BURST_REVIEWS
            )
            source_days = daily_counts.index if with_bursts else daily_counts.index[~is_burst]
            for incident in KNOWN_INCIDENTS:
                if incident.app_id == app_id:
                    incident_days = pd.date_range(incident.first_day, periods=incident.n_days)
                    source_days = source_days.difference(incident_days)
            if len(source_days) >= len(days):
                new_days = pd.Series(
                    pd.to_datetime(days), self.rng.permutation(source_days)[: len(days)]
                )
                arrivals.append(reviews[["review_id"]].assign(reviewed_at=written_on.map(new_days)))
        return pd.concat(arrivals).dropna().eval("new_id = review_id")

    def simulate_i_stabs(self, decreases):
        """Simulate one I_stab per element of `decreases`: the latest value minus it, plus noise."""
        noise = self.rng.normal(0, I_STAB_STANDARD_DEVIATION, len(decreases))
        true_values = self.audit["i_stab"].item() - decreases + noise
        return self.rng.binomial(N_REPLICATES, true_values.clip(0, 1)) / N_REPLICATES

    def simulate_retraining(self, predictions):
        """Return whether each of `predictions` is positive after noise is added to its logit."""
        noise = self.rng.normal(0, RETRAINING_NOISE, len(predictions))
        return logit(predictions["p_positive"].to_numpy()) + noise >= 0
