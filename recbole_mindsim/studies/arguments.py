"""The arguments that all commands share."""

import itertools
import logging
import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from recbole_mindsim.core.bundled import names_in
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.resolve import user_values
from recbole_mindsim.core.settings import Folder, Settings, as_list
from recbole_mindsim.data.formats.frames import FramesLog
from recbole_mindsim.data.sources import Dataset


def _paths(value: Any) -> Any:
    """Paths between commas. Spaces part them too, as in RecBole, but only where every piece then names a file."""

    def exists(text: str) -> bool:
        return os.path.isfile(os.path.expanduser(text)) or text in names_in("preset")  # noqa: PTH111, PTH113

    if not isinstance(value, str) or exists(value):
        return [value] if isinstance(value, str) else as_list(value)
    paths = []
    for piece in (piece.strip() for piece in value.strip("[]").split(",")):
        paths += piece.split() if not exists(piece) and all(map(exists, piece.split())) else [piece]
    return paths


ConfigFiles = Annotated[tuple[Folder, ...], BeforeValidator(_paths)]


def gather(
    config_files: ConfigFiles, settings: dict[str, Any], dataset: Dataset | None, for_training: bool = True
) -> tuple[dict[str, Any], Dataset | None]:
    """The user's settings, and the dataset, which a config file may name too.

    Training on DataFrames starts from the settings that they were read with, and from their vectors.
    """
    given = user_values(config_files, settings)
    named = given.pop("dataset", None)
    if for_training and isinstance(dataset, FramesLog):
        uses_vectors = dataset.vectors and "text_model" not in given
        given = dataset.frames.settings | ({"news_vectors": "dataset"} if uses_vectors else {}) | given
    return given, dataset or (Path(str(named)).expanduser() if named else None)


def output_folder(output: Path | None, name: str) -> Path:
    """``output``, or a new folder in ``saved``, where RecBole's users look."""
    stem = f"{name}-{datetime.now():%Y-%m-%d_%H-%M-%S}"
    folders = (Path("saved", stem + f"-{number}" * (number > 1)) for number in itertools.count(1))
    return output or next(folder for folder in folders if not folder.exists())


def require_users_for_simulator(settings: Settings) -> None:
    if settings.simulator and not settings.simulated_users:
        raise InputError(
            "simulator is set, but simulated_users is 0. Say how many users to add, or pass --simulator=~."
        )


def tell_of_unused(flags: Iterable[str], reasons: Mapping[str, str]) -> None:
    """Say which of the ``flags`` that the user typed have no effect. ``reasons`` has all such settings."""
    for key in flags:
        if key in reasons:
            logging.getLogger(__name__).info("%s has no effect here: %s.", key, reasons[key])
