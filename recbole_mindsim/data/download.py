"""MIND by name, from Hugging Face."""

import logging
import zipfile
from pathlib import Path

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.settings import DataSettings

_REPOSITORY = "Recommenders/MIND"
_SIZES = {name.lower(): name for name in ("MINDdemo", "MINDsmall", "MINDlarge")}

logger = logging.getLogger(__name__)


def mind_size(dataset: Path) -> str | None:
    """The size of MIND that ``dataset`` names. A folder of that name comes first."""
    return None if dataset.exists() else _SIZES.get(str(dataset).lower())


def downloaded(size: str, settings: DataSettings, test_set: bool = False) -> Path:
    """The folder that holds the train and dev zips of ``size`` or, with ``test_set``, MINDlarge's test zip."""
    parts = ["test"] if test_set and size == "MINDlarge" else ["train", "dev"]
    folder, names = settings.cache / "downloads" / size, [f"{size}_{part}.zip" for part in parts]
    missing = [name for name in names if not zipfile.is_zipfile(folder / name)]  # absent, or cut short
    if missing and not settings.accept_mind_license:
        raise InputError(
            f"{size} is under the Microsoft Research License Terms, for non-commercial research. Read them at "
            "https://msnews.github.io, and pass --accept_mind_license=true to download it."
        )
    for name in missing:
        from huggingface_hub import hf_hub_download

        logger.info("Downloading %s", name)
        try:
            hf_hub_download(
                _REPOSITORY,
                name,
                repo_type="dataset",
                local_dir=folder,
                force_download=(folder / name).exists(),
            )
        except (
            Exception
        ) as error:  # those of the hub, of its HTTP client and of its storage share no base class
            raise InputError(
                f"{name} could not be downloaded ({type(error).__name__}). Get {' and '.join(names)} from the "
                f"Hugging Face dataset {_REPOSITORY}, and put them in {folder}, "
                "or in a folder that you pass as --dataset."
            ) from error
    return folder / names[0] if len(names) == 1 else folder
