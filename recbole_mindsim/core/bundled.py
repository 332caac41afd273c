"""Locates the folders that ship with the package: ``properties/`` and ``dataset/``."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has them inside the package, a checkout beside it.
_ROOT = _PACKAGE if (_PACKAGE / "properties").is_dir() else _PACKAGE.parent

PROPERTIES = _ROOT / "properties"
SAMPLE = _ROOT / "dataset" / "synthetic-visits"


def names_in(kind: str) -> list[str]:
    """Return the sorted names of the YAML files in ``properties/<kind>/``, such as the models or the presets."""
    return sorted((path.stem for path in (PROPERTIES / kind).glob("*.yaml")), key=str.lower)
