"""Throughput of the encoder against sentence-transformers' `encode`, on the same model and texts.

Run it with OMP_NUM_THREADS=1, because torch's threads busy-wait, which inflates the CPU time.
"""

import time
from pathlib import Path

from benchmarks.data import read_reviews
from benchmarks.product import print_table
from softabsa.encoding.encoder import SentenceEncoder
from softabsa.encoding.model_files import DEFAULT_ENCODER


def measure_encoding(work_directory: Path) -> None:
    """Print the reviews encoded per CPU-second by each encoder."""
    # Deferred: the import is slow, and would raise the peak memory of the other benchmark parts.
    from sentence_transformers import SentenceTransformer

    texts = read_reviews()["text"].tolist()
    encoders = {
        "sentence-transformers": SentenceTransformer(DEFAULT_ENCODER).encode,
        "softabsa": SentenceEncoder().transform,
    }
    rates = {}
    for name, encode in encoders.items():
        encode(texts[:32])  # warm-up, to exclude model loading from the timing
        start_time = time.process_time()
        encode(texts)
        rates[name] = len(texts) / (time.process_time() - start_time)
    print_table(
        f"Encoding {len(texts):,} reviews",
        [
            {
                "Encoder": name,
                "Reviews a CPU-second": f"{rate:,.0f}",
                "Ratio": f"{rate / min(rates.values()):.1f}",
            }
            for name, rate in rates.items()
        ],
    )
