import numpy as np

from softabsa.named.mentions import MentionDetector
from softabsa.taxonomy.schema import Aspect, Taxonomy


def test_apply_thresholds_requires_probability_above_half_for_critical_aspect():
    aspects = [Aspect(id="fees", name="Fees"), Aspect(id="theft", name="Theft", critical=True)]
    detector = MentionDetector(Taxonomy(aspects=aspects), np.zeros((2, 3)))
    # The columns are fees, theft and any opinion.
    probabilities = np.array([[0.6, 0.4, 1], [0.1, 0.45, 1], [0.25, 0.45, 1], [0.1, 0.6, 1]])
    assert detector.apply_thresholds(probabilities).tolist() == [[1, 0], [0, 0], [1, 0], [0, 1]]
