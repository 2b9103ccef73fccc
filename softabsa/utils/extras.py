"""Checks whether the package's extras (optional dependencies) are installed, without imports."""

from importlib.util import find_spec
from typing import Literal

from softabsa.exceptions import SoftabsaError

type Extra = Literal["bertopic", "dask", "train"]

MODULES_BY_EXTRA: dict[Extra, tuple[str, ...]] = {
    "bertopic": ("bertopic",),
    "dask": ("distributed",),
    "train": ("torch", "transformers", "imblearn"),
}


def has_extra(extra: Extra) -> bool:
    """Return whether every module of `extra` is installed."""
    return all(map(find_spec, MODULES_BY_EXTRA[extra]))


def describe_missing_extra(extra: Extra, feature: str) -> str:
    """Return a message that says that `feature` requires `extra`, and how to install it."""
    return (
        f"{feature} requires the `{extra}` extra. Run `pip install '.[{extra}]'` in the softabsa "
        f"checkout, or install the wheel again with `[{extra}]` after its file name."
    )


def require_extra(extra: Extra, feature: str) -> None:
    """Raise SoftabsaError, with the install command, unless `extra` is installed."""
    if not has_extra(extra):
        raise SoftabsaError(describe_missing_extra(extra, feature))
