"""The taxonomy file schema (named aspects, problems and examples), and its loader."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from softabsa.data import DATA_DIRECTORY
from softabsa.exceptions import SoftabsaError
from softabsa.utils.hashing import compute_fingerprint
from softabsa.utils.user_files import read_text_file, read_toml

ID_PATTERN = r"^\w[\w.-]*$"
BUILT_IN_TAXONOMY_FILE = DATA_DIRECTORY / "fintech.toml"
_LABEL_PATTERN = re.compile(r"(.+)([+-])")


class TaxonomyEntry(BaseModel):
    """Base class of the taxonomy's models: immutable, and rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class ProblemEntry(TaxonomyEntry):
    """A specific defect or feature request, as defined in an aspect's `problems` list."""

    id: str = Field(pattern=ID_PATTERN)
    name: str
    definition: str | None = None
    """One line that says what counts as a report of the problem."""
    examples: tuple[str, ...] = ()
    is_request: bool = False
    """Whether this is a feature request instead of a defect."""


class TaxonomyProblem(ProblemEntry):
    """A problem together with the id of its aspect."""

    model_config = ConfigDict(validate_by_name=True)

    aspect_id: str = Field(validation_alias="aspect")


class Aspect(TaxonomyEntry):
    """A named aspect, with the terms and example sentences that define it."""

    id: str = Field(pattern=ID_PATTERN)
    name: str
    description: str | None = None
    terms: tuple[str, ...] = ()
    """Keywords and phrases that name the aspect."""
    examples: tuple[str, ...] = ()
    counter_examples: tuple[str, ...] = ()
    """Hard negatives: sentences that resemble the aspect but are not about it."""
    problems: tuple[ProblemEntry, ...] = ()
    fallback: bool = False
    """Whether this aspect is assigned to opinions that have no other aspect."""
    critical: bool = False
    """Whether each complaint about this aspect is listed for a user to confirm or reject."""
    formerly: tuple[str, ...] = ()
    """Former ids, whose labels are mapped to this aspect."""
    min_reliability: float = Field(0.4, ge=0, le=1)
    """The mean number of matches of `terms` per clause that a cluster of unlabelled clauses needs
    to become training examples of this aspect. It is T_r in the implicit-aspect paper."""


class AspectOverride(Aspect):
    """A new aspect, or the fields that differ from the built-in aspect with the same id."""

    name: str = ""
    remove_terms: tuple[str, ...] = ()


@dataclass(frozen=True)
class LabelledExample:
    """A training text with its aspect and polarity labels."""

    text: str
    opinions: tuple[tuple[str, bool], ...]
    """Every opinion in the text, as (aspect_id, is_positive)."""
    neutral_aspect_ids: tuple[str, ...] = ()
    """Aspects that the text mentions without a polarity."""


class _TaxonomyOptions(TaxonomyEntry):
    """The top-level keys that standalone and extension taxonomy files share."""

    extends: Literal["built-in"] | None = None
    catalogue: bool = False
    """Whether to include the built-in problems of the taxonomy's aspects."""
    examples_file: Path | None = None
    """A file of labelled texts for `read_labelled_examples`, relative to the taxonomy file."""
    positive_phrases: tuple[str, ...] = ()
    """Phrases that vote for a positive weak label; `negative_phrases` vote for a negative one."""
    negative_phrases: tuple[str, ...] = ()


class Taxonomy(_TaxonomyOptions):
    """The validated named aspects, with any overrides of the built-in taxonomy applied."""

    aspects: tuple[Aspect, ...] = Field(min_length=1, max_length=200)

    @classmethod
    def load(cls, path: Path | str | None = None) -> Taxonomy:
        """Load the TOML file at `path`, or the built-in taxonomy if `path` is None."""
        if path is None or Path(path).resolve() == BUILT_IN_TAXONOMY_FILE.resolve():
            return _load_built_in_taxonomy()
        path = Path(path)
        is_extension = read_toml(path, _TaxonomyHeader).extends is not None
        taxonomy = _load_extended_taxonomy(path) if is_extension else read_toml(path, cls)
        if taxonomy.examples_file is None:
            return taxonomy
        return taxonomy.model_copy(update={"examples_file": path.parent / taxonomy.examples_file})

    @model_validator(mode="after")
    def _validate_aspects(self) -> Taxonomy:
        _validate_unique_ids(
            "aspect", (id_ for aspect in self.aspects for id_ in (aspect.id, *aspect.formerly))
        )
        _validate_unique_ids(
            "problem", (problem.id for aspect in self.aspects for problem in aspect.problems)
        )
        if sum(aspect.fallback for aspect in self.aspects) > 1:
            raise ValueError(
                "only one aspect can have `fallback = true`; got "
                f"{[aspect.id for aspect in self.aspects if aspect.fallback]}"
            )
        return self

    @property
    def aspect_ids(self) -> list[str]:
        """The id of each aspect, in order."""
        return [aspect.id for aspect in self.aspects]

    @property
    def terms(self) -> list[str]:
        """The terms of all aspects."""
        return [term for aspect in self.aspects for term in aspect.terms]

    @property
    def fallback_index(self) -> int | None:
        """The index of the fallback aspect, or None if there is none."""
        return next((index for index, aspect in enumerate(self.aspects) if aspect.fallback), None)

    @property
    def aspect_indices(self) -> dict[str, int]:
        """The index of each aspect, by its current id and by each of its former ids."""
        return {
            aspect_id: index
            for index, aspect in enumerate(self.aspects)
            for aspect_id in (aspect.id, *aspect.formerly)
        }

    @property
    def problems(self) -> list[TaxonomyProblem]:
        """The catalogue's problems for this taxonomy's aspects, then the user-defined problems.

        A user-defined problem with the id of a catalogue problem replaces it at the same index,
        and inherits its examples.
        """
        aspect_ids, aspect_indices = self.aspect_ids, self.aspect_indices
        problems = {
            problem.id: problem.model_copy(
                update={"aspect_id": aspect_ids[aspect_indices[problem.aspect_id]]}
            )
            for catalogue in self._load_catalogues()
            for problem in catalogue.problems
            if problem.aspect_id in aspect_indices
        }
        for aspect in self.aspects:
            for entry in aspect.problems:
                inherited_examples = problems[entry.id].examples if entry.id in problems else ()
                examples = inherited_examples + entry.examples
                problems[entry.id] = TaxonomyProblem(
                    **dict(entry) | {"examples": examples, "aspect_id": aspect.id}
                )
        return list(problems.values())

    @property
    def vague_complaints(self) -> list[str]:
        """Complaints that name no problem, such as "bad app". The same for every taxonomy."""
        return [text for file in _list_catalogue_files() for text in _read_catalogue(file).vague]

    def load_labelled_examples(self) -> list[LabelledExample]:
        """Load the built-in examples if `extends` is set, and those in `examples_file`."""
        files = self._list_example_files()
        return [example for file in files for example in read_labelled_examples(file)]

    def load_user_examples(self) -> list[LabelledExample]:
        """Load the examples in `examples_file` that are not built-in examples."""
        if self.examples_file is None:
            return []
        built_in_examples = set(_load_built_in_taxonomy().load_labelled_examples())
        examples = read_labelled_examples(self.examples_file)
        return [example for example in examples if example not in built_in_examples]

    def compute_fingerprint(self) -> str:
        """Return a hash of the taxonomy, examples and catalogue, independent of file paths."""
        files = self._list_example_files() + _list_catalogue_files()
        digests = [blake2b(read_text_file(file).encode()).hexdigest() for file in files]
        return compute_fingerprint(self.model_dump(exclude={"examples_file"}), digests)

    def _list_example_files(self) -> list[Path]:
        built_in_files = (
            sorted(BUILT_IN_TAXONOMY_FILE.parent.glob("fintech-examples*.txt"))
            if self.extends
            else []
        )
        return [*built_in_files, self.examples_file] if self.examples_file else built_in_files

    def _load_catalogues(self) -> list[_Catalogue]:
        return [_read_catalogue(file) for file in _list_catalogue_files()] if self.catalogue else []


class _TaxonomyHeader(BaseModel):
    """The key that selects a file's schema. All other keys are ignored."""

    extends: Literal["built-in"] | None = None


class _TaxonomyExtension(_TaxonomyOptions):
    """The schema of a file that extends the built-in taxonomy."""

    catalogue: bool = True
    remove: tuple[str, ...] = ()
    """The ids of the built-in aspects to remove."""
    aspects: tuple[AspectOverride, ...] = ()


class _Catalogue(TaxonomyEntry):
    """The schema of a file of built-in problems and vague complaints."""

    vague: tuple[str, ...] = ()
    """Complaints that name no problem, such as "bad app"."""
    problems: tuple[TaxonomyProblem, ...] = ()


def read_labelled_examples(path: Path) -> list[LabelledExample]:
    """Parse lines such as `price- service+ | text`, skipping blank lines and `#` comments."""
    examples = []
    for line_number, line in enumerate(read_text_file(path).splitlines(), start=1):
        if not line.strip() or line.startswith("#"):
            continue
        labels, separator, text = line.partition("|")
        matches = [match for label in labels.split() if (match := _LABEL_PATTERN.fullmatch(label))]
        if not separator or len(matches) < len(labels.split()):
            raise SoftabsaError(
                f"{path}, line {line_number}: expected labels, `|` and the text, "
                f"as in `price- service+ | expensive, but they are kind`; got {line!r}."
            )
        opinions = tuple((match[1], match[2] == "+") for match in matches)
        examples.append(LabelledExample(text.strip(), opinions))
    return examples


def apply_aspect_overrides(
    built_in_aspects: Sequence[Aspect],
    overrides: Sequence[AspectOverride],
    removed_ids: Sequence[str],
) -> list[Aspect]:
    """Return `built_in_aspects` without `removed_ids` and with `overrides` applied.

    A changed or renamed aspect keeps its position, and new aspects are appended. An override that
    matches several built-in aspects through `formerly` merges their terms into the first.
    """
    aspects = {aspect.id: aspect for aspect in built_in_aspects}
    for aspect_id in dict.fromkeys(removed_ids):
        if aspects.pop(aspect_id, None) is None:
            raise SoftabsaError(f"`remove` names {aspect_id!r}, which is not a built-in aspect")
    unchanged_ids, new_aspects = set(aspects), []
    for override in overrides:
        base_ids = [id_ for id_ in (override.id, *override.formerly) if id_ in unchanged_ids]
        unchanged_ids.difference_update(base_ids)
        if base_ids:
            target_id = base_ids[0]
            aspects[target_id] = _apply_override(aspects[target_id], override)
            for merged_id in base_ids[1:]:
                terms = aspects[target_id].terms + aspects.pop(merged_id).terms
                aspects[target_id] = aspects[target_id].model_copy(update={"terms": terms})
        elif override.name:
            empty_aspect = Aspect(id=override.id, name=override.name)
            new_aspects.append(_apply_override(empty_aspect, override))
        else:
            raise SoftabsaError(f"{override.id!r} is not a built-in aspect, so it needs a `name`")
    return [*aspects.values(), *new_aspects]


def _apply_override(aspect: Aspect, override: AspectOverride) -> Aspect:
    """Extend the list fields of `aspect`, and replace the other fields that `override` sets."""
    if unknown_terms := sorted(set(override.remove_terms) - set(aspect.terms)):
        raise SoftabsaError(
            f"`remove_terms`: the aspect {override.id!r} has no term {unknown_terms[0]!r}"
        )
    remaining_terms = tuple(term for term in aspect.terms if term not in override.remove_terms)
    fields = dict(aspect) | {"terms": remaining_terms}
    for key in override.model_fields_set - {"remove_terms"}:
        value = getattr(override, key)
        fields[key] = tuple(dict.fromkeys(fields[key] + value)) if type(value) is tuple else value
    return Aspect(**fields)


@cache
def _load_built_in_taxonomy() -> Taxonomy:
    """Load the built-in taxonomy as an empty extension, so it has the examples and catalogue."""
    options = {"extends": "built-in", "catalogue": True, "examples_file": None}
    return read_toml(BUILT_IN_TAXONOMY_FILE, Taxonomy).model_copy(update=options)


def _load_extended_taxonomy(path: Path) -> Taxonomy:
    extension, built_in = read_toml(path, _TaxonomyExtension), _load_built_in_taxonomy()
    try:
        return Taxonomy(
            extends=extension.extends,
            catalogue=extension.catalogue,
            examples_file=extension.examples_file,
            positive_phrases=built_in.positive_phrases + extension.positive_phrases,
            negative_phrases=built_in.negative_phrases + extension.negative_phrases,
            aspects=tuple(
                apply_aspect_overrides(built_in.aspects, extension.aspects, extension.remove)
            ),
        )
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise SoftabsaError(f"{path}: {cause}.") from error
    except SoftabsaError as error:
        raise SoftabsaError(f"{path}: {error}.") from error


def _list_catalogue_files() -> list[Path]:
    return sorted(BUILT_IN_TAXONOMY_FILE.parent.glob("fintech-problems*.toml"))


@cache
def _read_catalogue(file: Path) -> _Catalogue:
    return read_toml(file, _Catalogue)


def _validate_unique_ids(kind: str, ids: Iterable[str]) -> None:
    if duplicate_ids := [id_ for id_, count in Counter(ids).items() if count > 1]:
        raise ValueError(f"the {kind} id {duplicate_ids[0]!r} is used twice")
