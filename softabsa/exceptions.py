"""Exception types for errors that are reported to the user."""


class SoftabsaError(Exception):
    """An error whose message states the cause and the corrective action."""


class NotEnoughReviewsError(SoftabsaError):
    """The reviews contain too little text to fit a model."""


class OutdatedModelError(SoftabsaError):
    """A model was stored in an earlier format, so it must be fitted again."""
