"""What a run's result depends on, so that finished work is used again only where it would come out the same."""

import inspect
import platform
import time
import zlib
from dataclasses import astuple, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from recbole_mindsim.core.settings import Settings
from recbole_mindsim.core.storage import code_digest, digest
from recbole_mindsim.data.sources import fingerprint
from recbole_mindsim.data.splits import PARTS, Split
from recbole_mindsim.features.fitted import text_model_of, vectors_fingerprint
from recbole_mindsim.features.text.pooling import Pooling
from recbole_mindsim.model.lookup import ModelKind
from recbole_mindsim.runs.folder import WEIGHTS, RunFolder


def cache_key(kind: ModelKind, settings: Settings, split: Split) -> str:
    """Equal for two runs that would give the same result, with the same code of ours."""
    facts = kind.name, settings.stored(), split_identity(split), dependencies(kind, settings)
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


def change_of_log(result: dict[str, Any], split: Split) -> str | None:
    """In words, how ``split`` differs from the one that the run of ``result`` was trained on, if it does."""
    then, now = result["split"], split.counts()
    for part in PARTS[
        int(result["simulated_users"] > split.log.simulated.sum()) :
    ]:  # training may have added users
        if then[part] != now[part]:
            sizes = (
                "{impressions:,} impressions of {users:,} users".format(**each[part]) for each in (then, now)
            )
            return "its {} part had {}, and now has {}".format(part, *sizes)
    # Places and reading times change no impression, and the run may have done without them.
    logs = split.log, replace(split.log, positions=None), replace(split.log, positions=None, seconds=None)
    if all(fingerprint(log) != result["dataset"]["fingerprint"] for log in logs):
        return "it has as many impressions as before, but other candidates, clicks, histories or news"
    return None
