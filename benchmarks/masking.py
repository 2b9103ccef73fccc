"""False negatives and false positives of masking, on model-written samples and real reviews."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

import pandas as pd

from benchmarks.data import read_reviews
from benchmarks.product import print_table
from softabsa.app.ingestion.masking import mask_column, mask_personal_data

SAMPLES_FILE = Path(__file__).with_name("masking_samples.txt")
REVIEW_FILES = ["africa.csv", "kenya-banks.csv.gz", "world.csv.gz", "more.csv.gz"]
# A sample annotates each secret as {kind:text}.
_ANNOTATION_PATTERN = re.compile(r"\{(\w+):([^}]+)\}")
_PLACEHOLDER_PATTERN = re.compile(r"\[(email|phone|number|ghana card|code|name|date|address)\]")
# Much broader than the masking rules. Its matches in masked reviews are printed for manual review.
_POSSIBLE_LEAK_PATTERN = re.compile(
    r"(?i:\bmy (?:\w+ )?names? (?:is|are)\b(?! (?:\w+ )?\[name)|\w@\w+\.\w"
    r"|\b(?:pin|otp|code|password|ref|reference|id|utr)\b[^.\d\[]{0,25}\d{4})"
    r"|\b(?=[A-Z]*\d)(?=\d*[A-Z])[A-Z\d]{9,}\b|\d{8}"
)


def read_samples() -> list[str]:
    """Return the annotated samples, without comment lines."""
    lines = SAMPLES_FILE.read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


def count_masking_errors(samples: list[str]) -> Counter[str]:
    """Count missed secrets (any word remains) and false masks (a non-secret word is removed)."""
    counts = Counter({"Samples": len(samples)})
    for sample in samples:
        remaining_words = _count_words(
            _PLACEHOLDER_PATTERN.sub(
                " ", mask_personal_data(_ANNOTATION_PATTERN.sub(r"\2", sample))
            )
        )
        non_secret_words = _count_words(_ANNOTATION_PATTERN.sub(" ", sample))
        for kind, secret in _ANNOTATION_PATTERN.findall(sample):
            group = {"name": "Names", "code": "Codes"}.get(kind, "Others")
            counts[group] += 1
            counts[f"{group} missed"] += bool(
                (remaining_words - non_secret_words) & _count_words(secret)
            )
        counts["Samples with a false mask"] += bool(non_secret_words - remaining_words)
    return counts


def describe_changes(text: str, masked: str) -> Iterator[str]:
    """Yield "original words in context -> replacement" for each change from `text` to `masked`."""
    before, after = text.split(), masked.split()
    for operation, start, end, new_start, new_end in SequenceMatcher(
        None, before, after
    ).get_opcodes():
        if operation != "equal":
            words = before[max(0, start - 5) : end + 3]
            yield f"{' '.join(words)}  ->  {' '.join(after[new_start:new_end])}"


def _count_words(text: str) -> Counter[str]:
    return Counter(re.findall(r"\w+", text))


def main() -> None:
    """Print the error counts, then every change and possible leak in the real reviews."""
    print_table(
        "Model-written samples", [dict(sorted(count_masking_errors(read_samples()).items()))]
    )

    texts = pd.concat([read_reviews(name)["text"] for name in REVIEW_FILES], ignore_index=True)
    masked = mask_column(texts)
    is_changed = masked != texts
    placeholder_counts = Counter(
        kind for text in masked[is_changed] for kind in _PLACEHOLDER_PATTERN.findall(text)
    )
    print_table(
        "Real reviews",
        [{"Reviews": len(texts), "Masked": is_changed.sum()} | dict(placeholder_counts)],
    )
    print("\nAll replacements, to check manually for false positives:")
    for text, masked_text in zip(texts[is_changed], masked[is_changed], strict=True):
        print(*(f"  {change}" for change in describe_changes(text, masked_text)), sep="\n")
    print("\nPossible leaks, to check manually for false negatives:")
    for text in masked:
        for match in _POSSIBLE_LEAK_PATTERN.finditer(text):
            print(f"  {text[max(0, match.start() - 30) : match.end() + 30]!r}")


if __name__ == "__main__":
    main()
