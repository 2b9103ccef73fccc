"""A scikit-learn transformer that maps texts to unit-length embeddings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sklearn.base import BaseEstimator, TransformerMixin

from softabsa.encoding.inference import encode_texts
from softabsa.encoding.model_files import DEFAULT_ENCODER, compute_model_key
from softabsa.utils.arrays import Floats

if TYPE_CHECKING:
    from sklearn.utils import Tags


class SentenceEncoder(TransformerMixin, BaseEstimator):
    """Encodes texts as mean-pooled, unit-length embeddings of a BERT-family model.

    Encoding jobs run on the backend of the active `joblib.parallel_config`.

    Parameters
    ----------
    model : str, default="sentence-transformers/all-MiniLM-L6-v2"
        Hugging Face name or directory of the model.
    """

    def __init__(self, model: str = DEFAULT_ENCODER) -> None:
        self.model = model

    @property
    def key(self) -> str:
        """The cache key of the embeddings of `model`."""
        return compute_model_key(self.model)

    def fit(self, X: Sequence[str], y: None = None) -> SentenceEncoder:
        """Return the encoder unchanged: it is pretrained and has no fitted state."""
        return self

    def transform(self, X: Sequence[str]) -> Floats:
        """Return the embeddings of the texts in `X`, with the shape (texts, dimensions)."""
        return encode_texts(self.model, X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
