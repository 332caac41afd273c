"""A simulator as its run folder holds it. Loading needs neither RecBole, the dataset nor the text model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import torch
from torch import nn

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.errors import InputError
from recbole_mindsim.model.mindsim_settings import MINDSimSettings
from recbole_mindsim.model.stop import StopModel
from recbole_mindsim.runs.folder import RunFolder
from recbole_mindsim.settings.resolve import defaults, resolve

ARRAYS = "simulator.safetensors"
NEWS = "news.parquet"
MOMENT_NEWS = 2048
"""The most news that is kept for one moment. A power of two."""


@dataclass(frozen=True, eq=False)
class Period:
    """The moments and the logged users of one split."""

    times: np.ndarray  # [moments]
    news: np.ndarray  # [moments, news], padded with 0
    weights: np.ndarray  # [moments, news], how much it was being shown
    appeal: np.ndarray  # [moments, news], from what other readers had just done with it
    users: np.ndarray  # [users, size]
    histories: Ragged


class Simulator(nn.Module):
    def __init__(self, path: Path, device: str = "cpu") -> None:
        super().__init__()
        self.folder = folder = RunFolder.open(path)
        if folder.result["model"] != "MINDSim" or folder.result["own_model"]:
            raise InputError(
                f"{path} is a run of {folder.result['model']}. Only a MINDSim run is a simulator."
            )
        self.settings = settings = resolve(MINDSimSettings, defaults("MINDSim"), folder.settings())
        if settings.ranking_only:
            raise InputError(
                f"{path} was trained with ranking_only=true, so it is no simulator. Train it without."
            )
        self.clicks_only = bool(folder.result["dataset"].get("clicks_only"))
        with torch.random.fork_rng(devices=[]):  # initial weights must not disturb the agent's own seed
            self.autoencoder, self.clicks = settings.autoencoder(), settings.click_model()
            self.generator, self.stop = settings.generator(), StopModel(settings.embedding_size)
        folder.restore(self, only_own=True)
        try:
            self.to(device).eval().requires_grad_(False)
        except (RuntimeError, AssertionError) as error:
            raise InputError(f'device "{device}" cannot be used: {str(error).splitlines()[0]}') from error
        self.device = torch.device(device)
        tensors = folder.tensors(ARRAYS)
        self.table = tensors["news_vectors"].to(device, copy=True)
        self.arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        for array in self.arrays.values():
            array.flags.writeable = False

    def period(self, split: str) -> Period:
        if f"{split}.times" not in self.arrays:
            raise InputError(f"{self.folder.path} has no {split} days.")
        own = {name.removeprefix(f"{split}."): value for name, value in self.arrays.items()}
        histories = Ragged(own["history_values"], own["history_offsets"])
        return Period(own["times"], own["news"], own["weights"], own["appeal"], own["users"], histories)

    def typical_list_length(self, slate_size: int) -> float:
        """The length of list at which a slate holds the share of clicks that it does on average.

        That is the harmonic mean of the training lists that are long enough to hold the slate.
        """
        counts = self.arrays["list_lengths"][slate_size:]
        lengths = np.arange(len(counts)) + slate_size
        return float(counts.sum() / (counts / lengths).sum()) if counts.any() else float(slate_size)

    def history_draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """News drawn from the training users' histories."""
        return self._history_clicks[rng.integers(len(self._history_clicks), size=count)]

    @cached_property
    def _history_clicks(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.table), dtype=np.int32), self.arrays["history_counts"])

    @cached_property
    def news(self) -> pa.Table:
        try:
            return pyarrow.parquet.read_table(self.folder.file(NEWS))
        except pa.ArrowInvalid as error:
            raise InputError(f"{self.folder.path / NEWS} is damaged. Copy it again.") from error

    @cached_property
    def titles(self) -> tuple[str, ...]:
        return ("", *self.news["title"].to_pylist())

    @cached_property
    def categories(self) -> tuple[str, ...]:
        return ("", *self.news["category"].to_pylist())

    @cached_property
    def topics(self) -> np.ndarray:
        """The number of each news's category."""
        return np.unique(self.categories, return_inverse=True)[1]
