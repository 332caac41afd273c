"""The folders that ship with the package: ``properties/`` and ``dataset/``."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has them inside the package, a checkout beside it.
_ROOT = _PACKAGE if (_PACKAGE / "properties").is_dir() else _PACKAGE.parent

PROPERTIES = _ROOT / "properties"
SAMPLE = _ROOT / "dataset" / "synthetic-visits"


def names_in(kind: str) -> list[str]:
    """The names that ``properties/<kind>/`` has a file for."""
    return sorted((path.stem for path in (PROPERTIES / kind).glob("*.yaml")), key=str.lower)
