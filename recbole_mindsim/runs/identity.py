"""What a run's result depends on, so that finished work is used again only where it would come out the same."""

import inspect
import platform
import time
import zlib
from dataclasses import astuple
from importlib.metadata import version
from pathlib import Path

from recbole_mindsim.data.sources import fingerprint
from recbole_mindsim.data.splits import Split
from recbole_mindsim.inputs.fitted import text_model_of, vectors_fingerprint
from recbole_mindsim.model.lookup import ModelKind
from recbole_mindsim.runs.folder import WEIGHTS, RunFolder, stored_settings
from recbole_mindsim.settings.schema import Settings
from recbole_mindsim.storage import code_digest, digest
from recbole_mindsim.text.pooling import Pooling


def cache_key(kind: ModelKind, settings: Settings, split: Split) -> str:
    """Equal for two runs that would give the same result, with the same code of ours."""
    facts = kind.name, stored_settings(settings), split_identity(split), dependencies(kind, settings)
    return digest(facts, versions(), code_digest())


def split_identity(split: Split) -> list[str | int]:
    return [fingerprint(split.log), zlib.crc32(split.part.data)]


def dependencies(kind: ModelKind, settings: Settings) -> dict[str, str]:
    """Digests of the user's things that can change while a run's settings stay the same."""
    found = {"text model": vectors_fingerprint(settings)}
    if settings.reads_text and (pooling := text_model_of(settings).pooling) != Pooling():
        found["pooling"] = digest(astuple(pooling))
    if not kind.is_bundled:
        try:
            found["model source"] = digest(files=[Path(inspect.getfile(kind.cls))])
        except (OSError, TypeError):  # defined in a notebook, so it may have changed at any time
            found["model source"] = digest(time.time_ns())
    if (triples := getattr(settings, "triples", None)) and isinstance(triples, Path) and triples.is_file():
        found["triples"] = digest(files=[triples])
    if settings.simulated_users and settings.simulator:
        found["simulator"] = digest(files=[RunFolder.open(settings.simulator).file(WEIGHTS)])
    return found


def versions() -> dict[str, str]:
    packages = ("recbole-mindsim", "recbole", "torch", "numpy", "transformers")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}
