"""Aspect-based sentiment analysis of app reviews, as a library and a nightly application."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from softabsa.estimator import SoftAspectABSA

__all__ = ["SoftAspectABSA"]


def __getattr__(name: str) -> object:
    # Lazy import: scikit-learn would add about 1 s to the start-up of every CLI command.
    if name not in __all__:
        raise AttributeError(f"module 'softabsa' has no attribute {name!r}")
    from softabsa.estimator import SoftAspectABSA

    return SoftAspectABSA
