"""Downloads the MIND data set from Hugging Face when the user asks for it by name."""

import logging
import zipfile
from pathlib import Path

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.settings import DataSettings

_REPOSITORY = "Recommenders/MIND"
_SIZES = {name.lower(): name for name in ("MINDdemo", "MINDsmall", "MINDlarge")}

logger = logging.getLogger(__name__)


def mind_size(dataset: Path) -> str | None:
    """Return the size of MIND that ``dataset`` names, such as "MINDsmall", or None if it names none.

    An existing folder of that name takes precedence, and gives None too.
    """
    return None if dataset.exists() else _SIZES.get(str(dataset).lower())


def downloaded(size: str, settings: DataSettings, test_set: bool = False) -> Path:
    """Return the folder that holds the train and dev zips of ``size``, after downloading any that are missing.

    With ``test_set``, the result for MINDlarge is its test zip. The other sizes have none.
    """
    parts = ["test"] if test_set and size == "MINDlarge" else ["train", "dev"]
    folder = settings.cache / "downloads" / size
    names = [f"{size}_{part}.zip" for part in parts]
    # A zip that was cut short counts as missing.
    missing = [name for name in names if not zipfile.is_zipfile(folder / name)]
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
        except Exception as error:
            # The errors of the hub, of its HTTP client and of its storage share no base class.
            raise InputError(
                f"{name} could not be downloaded ({type(error).__name__}). Get {' and '.join(names)} from the "
                f"Hugging Face dataset {_REPOSITORY}, and put them in {folder}, "
                "or in a folder that you pass as --dataset."
            ) from error
    return folder / names[0] if len(names) == 1 else folder
