"""The folders that ship with the package: ``properties/`` and ``dataset/``."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has them inside the package, a checkout beside it.
_ROOT = _PACKAGE if (_PACKAGE / "properties").is_dir() else _PACKAGE.parent

PROPERTIES = _ROOT / "properties"
SAMPLE = _ROOT / "dataset" / "synthetic-visits"
FIRST_SAMPLE, FIRST_SAMPLE_FINGERPRINT = (
    _ROOT / "dataset" / "synthetic-sample",
    "c8d48fb0d0b5ba6972868016dc641c28",
)
"""The bundled log of format 1. A run records a bundled log by no path, so it knows its own by the fingerprint."""


def names_in(kind: str) -> list[str]:
    """The names that ``properties/<kind>/`` has a file for."""
    return sorted((path.stem for path in (PROPERTIES / kind).glob("*.yaml")), key=str.lower)
