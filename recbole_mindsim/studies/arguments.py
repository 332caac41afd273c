"""Handles the arguments that all commands share: config files, settings, the dataset and the output folder."""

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


def _is_config_file(text: str) -> bool:
    """Return whether ``text`` names a file or a preset."""
    # Unlike pathlib, os.path raises no error for text that cannot be a path.
    return os.path.isfile(os.path.expanduser(text)) or text in names_in("preset")  # noqa: PTH111, PTH113


def _split_paths(value: Any) -> Any:
    """Turn the argument ``config_files`` into a list of paths.

    Commas separate paths. Spaces do too, as in RecBole, but only where every word then names a file or a preset.
    """
    if not isinstance(value, str):
        return as_list(value)
    if _is_config_file(value):
        return [value]
    paths = []
    for piece in value.strip("[]").split(","):
        path = piece.strip()
        spaced_paths = path.split()
        if not _is_config_file(path) and all(_is_config_file(name) for name in spaced_paths):
            paths += spaced_paths
        else:
            paths.append(path)
    return paths


ConfigFiles = Annotated[tuple[Folder, ...], BeforeValidator(_split_paths)]


def gather(
    config_files: ConfigFiles, settings: dict[str, Any], dataset: Dataset | None, for_training: bool = True
) -> tuple[dict[str, Any], Dataset | None]:
    """Return the settings that the user gave in files and arguments, and the dataset, which a file may name too.

    The dataset is None if nothing names one, which stands for the bundled synthetic log. If the dataset was made from
    DataFrames and ``for_training`` is set, the settings start from those that the frames were read with, and any
    article vectors that came with the frames are used unless the user names a text model.
    """
    given = user_values(config_files, settings)
    configured_dataset = given.pop("dataset", None)
    # A ``FramesLog`` is a log made from DataFrames. ``news_vectors="dataset"`` selects the vectors that came with it.
    if for_training and isinstance(dataset, FramesLog):
        frame_settings = dict(dataset.frames.settings)
        if dataset.vectors and "text_model" not in given:
            frame_settings["news_vectors"] = "dataset"
        given = frame_settings | given
    if dataset:
        return given, dataset
    return given, Path(str(configured_dataset)).expanduser() if configured_dataset else None


def output_folder(output: Path | None, name: str) -> Path:
    """Return ``output``, or by default an unused path in ``saved``, where RecBole's users look for results.

    The default path is made of ``name`` and the current time. The folder is not created.
    """
    if output:
        return output
    stem = f"{name}-{datetime.now():%Y-%m-%d_%H-%M-%S}"
    folder = Path("saved", stem)
    number = 1
    while folder.exists():
        number += 1
        folder = Path("saved", f"{stem}-{number}")
    return folder


def require_users_for_simulator(settings: Settings) -> None:
    """Refuse settings that name a simulator but ask for no simulated users, since it would go unused."""
    # ``simulator`` is the run that supplies the ``simulated_users``, who are added to the training data.
    if settings.simulator and not settings.simulated_users:
        raise InputError(
            "simulator is set, but simulated_users is 0. Say how many users to add, or pass --simulator=~."
        )


def log_unused_settings(flags: Iterable[str], reasons: Mapping[str, str]) -> None:
    """Log a message for each setting that the user passed directly and that has no effect.

    ``flags`` names the settings that were passed directly, and not in a config file. ``reasons`` maps the name of
    every setting without effect to the reason why.
    """
    for key in flags:
        if key in reasons:
            logging.getLogger(__name__).info("%s has no effect here: %s.", key, reasons[key])
