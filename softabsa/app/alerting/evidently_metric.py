"""A custom Evidently metric for precomputed values such as MCC and I_stab. Slow to import."""

from evidently import Dataset
from evidently.core.metric_types import SingleValue, SingleValueCalculation, SingleValueMetric
from evidently.core.report import Context


class PrecomputedMetric(SingleValueMetric):
    """A metric whose current and reference values were computed outside Evidently."""

    name: str
    observed: float
    reference: float


class PrecomputedMetricCalculation(SingleValueCalculation[PrecomputedMetric]):
    """The calculation that Evidently runs for a `PrecomputedMetric`."""

    def calculate(
        self, context: Context, current_data: Dataset, reference_data: Dataset | None
    ) -> tuple[SingleValue, SingleValue]:
        """Return the precomputed current and reference values, ignoring the datasets."""
        return self.result(self.metric.observed), self.result(self.metric.reference)

    def display_name(self) -> str:
        """Return the title of the metric in the report."""
        return str(self.metric.name)
