"""The built-in taxonomy and its examples, the bundled encoder and the demo's reviews."""

from pathlib import Path

DATA_DIRECTORY = Path(__file__).parent
