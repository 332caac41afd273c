"""Identifies what a run's result depends on, so that finished work is reused only where it would come out the same."""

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
from recbole_mindsim.data.sources import fingerprint, publication_digest
from recbole_mindsim.data.splits import PARTS, Split
from recbole_mindsim.features.fitted import text_model_of, vectors_fingerprint
from recbole_mindsim.features.text.pooling import Pooling
from recbole_mindsim.model.lookup import ModelKind
from recbole_mindsim.runs.folder import WEIGHTS, RunFolder


def cache_key(kind: ModelKind, settings: Settings, split: Split) -> str:
    """Return a digest that is equal for two runs with the same model, settings, data, libraries and package code."""
    # ``stored()`` leaves out the settings that only describe the machine.
    inputs = (kind.name, settings.stored(), split_identity(split), dependencies(kind, settings))
    return digest(inputs, publication_digest(split.log), versions(), code_digest())


def split_identity(split: Split) -> list[str | int]:
    """Return checksums of the log's content, and of which impression is in which part.

    They leave out the times of publication, which only a simulator uses, so that a stored search still resumes.
    """
    return [fingerprint(split.log), zlib.crc32(split.part.data)]


def dependencies(kind: ModelKind, settings: Settings) -> dict[str, str]:
    """Return, by name, digests of the user's files and code that can change while a run's settings stay the same."""
    # This identifies the source of the news vectors, which may also be a user's file or the clicks.
    digests = {"text model": vectors_fingerprint(settings)}
    if settings.reads_text:
        pooling = text_model_of(settings).pooling
        # ``pooling`` says how the text model's token vectors become one vector. The default gets no entry.
        if pooling != Pooling():
            digests["pooling"] = digest(astuple(pooling))
    if not kind.is_bundled:  # a user's own model, whose code is not part of this package
        try:
            digests["model source"] = digest(files=[Path(inspect.getfile(kind.cls))])
        except (OSError, TypeError):
            # The class is defined in a notebook, so it may have changed at any time.
            digests["model source"] = digest(time.time_ns())
    triples = getattr(settings, "triples", None)  # only models with a knowledge graph have this setting
    if isinstance(triples, Path) and triples.is_file():
        digests["triples"] = digest(files=[triples])
    # ``simulator`` names the run that generates the simulated users who are added to the training log.
    if settings.simulated_users and settings.simulator:
        digests["simulator"] = digest(files=[RunFolder.open(settings.simulator).file(WEIGHTS)])
    return digests


def versions() -> dict[str, str]:
    """Return the versions of Python and of the packages that can change a result."""
    packages = ("recbole-mindsim", "recbole", "torch", "numpy", "transformers")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}


def change_of_log(result: dict[str, Any], split: Split) -> str | None:
    """Return a phrase that says how ``split`` differs from a run's training split, or None if it does not differ.

    ``result`` is the content of that run's ``result.json``.
    """
    recorded_counts = result["split"]
    counts = split.counts()
    # If training added simulated users, the recorded size of the training part includes them and cannot be compared.
    # "simulated_users" is their number in training, and ``log.simulated`` flags those that this log has.
    has_added_users = result["simulated_users"] > split.log.simulated.sum()
    compared_parts = ("valid", "test") if has_added_users else PARTS
    for part in compared_parts:
        if recorded_counts[part] != counts[part]:
            recorded_size = _describe_size(recorded_counts[part])
            return f"its {part} part had {recorded_size}, and now has {_describe_size(counts[part])}"

    # Positions and reading times change no impression, and the run may have been trained without them.
    without_positions = replace(split.log, positions=None)
    without_positions_or_seconds = replace(split.log, positions=None, seconds=None)
    variants = (split.log, without_positions, without_positions_or_seconds)
    if all(fingerprint(log) != result["dataset"]["fingerprint"] for log in variants):
        return "it has as many impressions as before, but other candidates, clicks, histories or news"
    # A run that was trained without times of publication also accepts its log with them.
    if result.get("publication_digest") and has_other_publication_times(result, split):
        return "its articles have other times of publication, or none"
    return None


def has_other_publication_times(result: dict[str, Any], split: Split) -> bool:
    """Return whether the run with this ``result`` had other times of publication than ``split``, or only one has any.

    A run of an earlier release ignored that column and recorded nothing about it, so it matches any times.
    """
    return "publication_digest" in result and result["publication_digest"] != publication_digest(split.log)


def _describe_size(counts: dict[str, int]) -> str:
    """Describe one part of a split, given its entry in ``Split.counts``."""
    return f"{counts['impressions']:,} impressions of {counts['users']:,} users"
