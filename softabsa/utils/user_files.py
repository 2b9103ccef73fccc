"""Readers for user-edited text and TOML files, with encoding detection and error hints."""

import re
import tomllib
from pathlib import Path

import chardet
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from softabsa.exceptions import SoftabsaError

# The encodings that Notepad, Excel and Play Console write. With more candidates, short English
# text is misdetected, and one that accepts every byte (Mac Roman) would accept corrupt UTF-8.
SUPPORTED_TEXT_ENCODINGS = [
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
]
ENCODING_SAMPLE_BYTES = 2**23  # the length of the prefix from which the encoding is detected

_TOML_HINT_BY_CHARACTER = {
    "“": 'Use straight quotes ("), not curly ones.',
    "\\": "Put a Windows path in single quotes, or write it with forward slashes.",
    "\xa0": "Replace the no-break spaces with ordinary ones.",
}


def read_text_file(path: Path) -> str:
    """Return the text of a small file in any of SUPPORTED_TEXT_ENCODINGS."""
    try:
        return path.read_text(detect_text_encoding(path.read_bytes()))
    except UnicodeError as error:
        raise SoftabsaError(f"{path} is not plain text. Save it as UTF-8.") from error
    except OSError as error:
        raise SoftabsaError(f"Cannot read {path}: {error.strerror}.") from error


def detect_text_encoding(data: bytes) -> str:
    """Return the encoding of `data`.

    The fallback is UTF-8, so that decoding raises an error at the first invalid byte.
    """
    detection = chardet.detect(
        data,
        max_bytes=ENCODING_SAMPLE_BYTES,
        include_encodings=SUPPORTED_TEXT_ENCODINGS,
        no_match_encoding="utf-8",
    )
    return detection["encoding"] or "utf-8"


def read_toml[Schema: BaseModel](path: Path, schema: type[Schema]) -> Schema:
    """Parse the TOML file at `path` into `schema`, or raise SoftabsaError if it is invalid."""
    text = read_text_file(path)
    try:
        return schema.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        hints = _format_syntax_hints(text, error)
        raise SoftabsaError(f"{path} is not valid TOML: {error}.{hints}") from error
    except ValidationError as error:
        messages = "; ".join(_format_validation_error(details) for details in error.errors())
        raise SoftabsaError(f"{path}: {messages}.") from error


def _format_syntax_hints(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Return hints for characters on the line of `error` that editors or pasted paths introduce."""
    line_match = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(line_match[1]) - 1 if line_match else -1]
    return "".join(
        f" {hint}" for character, hint in _TOML_HINT_BY_CHARACTER.items() if character in line
    )


def _format_validation_error(details: ErrorDetails) -> str:
    """Format one pydantic error with its dotted key, in which list indices start at 1."""
    key = ".".join(str(part + 1 if isinstance(part, int) else part) for part in details["loc"])
    if details["type"] == "extra_forbidden":
        return f"unknown key `{key}`"
    message = details["msg"].removeprefix("Value error, ")
    return f"`{key}`: {message}" if key else message
