"""The built-in substrates by name, imported lazily so that loading the settings is fast."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from softabsa.utils.extras import Extra, has_extra, require_extra

if TYPE_CHECKING:
    from softabsa.topics.substrates import Substrate


@dataclass(frozen=True)
class SubstrateSpec:
    """A factory that imports and instantiates a substrate class when called."""

    title: str
    path: str
    """The class, as `module:name` within this package."""
    extra: Extra | None = None
    """The package extra that the substrate requires."""

    @property
    def is_installed(self) -> bool:
        """Whether the required extra, if any, is installed."""
        return self.extra is None or has_extra(self.extra)

    def __call__(self) -> Substrate:
        if self.extra:
            require_extra(self.extra, f"The substrate {self.title!r}")
        substrate: Substrate = resolve_name(f"{__package__}.{self.path}")()
        return substrate


DEFAULT_SUBSTRATE = "spectral-embedding"
SUBSTRATES = {
    DEFAULT_SUBSTRATE: SubstrateSpec(
        "Spectral, on sentence vectors", "substrates:SpectralEmbedding"
    ),
    "spectral-nmf": SubstrateSpec("Spectral-NMF, regularised", "substrates:SpectralTfidf"),
    "graph-nmf": SubstrateSpec("Graph-regularised NMF", "graph_nmf:GraphNmf"),
    "lda": SubstrateSpec("LDA", "substrates:Lda"),
    "etm": SubstrateSpec("Embedded topic model", "neural:EmbeddedTopics", extra="train"),
    "ctm": SubstrateSpec(
        "Contextualised topic model", "neural:ContextualisedTopics", extra="train"
    ),
    "bertopic": SubstrateSpec("BERTopic", "substrates:Bertopic", extra="bertopic"),
}
