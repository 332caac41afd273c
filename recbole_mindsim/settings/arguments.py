"""The arguments that all commands share."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from recbole_mindsim.settings.resolve import user_values
from recbole_mindsim.settings.schema import Folder, Listed

ConfigFiles = Annotated[tuple[Folder, ...], Listed]


def gather(
    config_files: ConfigFiles, settings: dict[str, Any], dataset: Path | None
) -> tuple[dict[str, Any], Path | None]:
    """The user's settings, and the dataset, which a config file may name too."""
    given = user_values(config_files, settings)
    named = given.pop("dataset", None)
    return given, dataset or (Path(str(named)).expanduser() if named else None)


def output_folder(output: Path | None, name: str) -> Path:
    """``output``, or a new folder in ``saved``, where RecBole's users look."""
    return output or Path("saved") / f"{name}-{datetime.now():%Y-%m-%d_%H-%M-%S}"
