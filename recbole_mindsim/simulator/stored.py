"""A simulator as its run folder holds it: a user model, the behaviour model above it, and the days of its log."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.errors import InputError
from recbole_mindsim.inputs.context import WINDOWS
from recbole_mindsim.model.behaviour.choice import ChoiceModel
from recbole_mindsim.model.behaviour.visits import ReadingModel, VisitModel
from recbole_mindsim.runs.folder import BEHAVIOUR, NEWS, SIMULATOR, WEIGHTS, RunFolder
from recbole_mindsim.simulator.effects import Effects
from recbole_mindsim.simulator.engine import Engine
from recbole_mindsim.users.catalogue import STORED, Catalogue
from recbole_mindsim.users.interface import Source
from recbole_mindsim.users.lookup import load_user_model
from recbole_mindsim.users.population import Population
from recbole_mindsim.users.sampled_histories import users_with_sampled_histories

GENERATED_USERS = 10_000
_FORMAT_1_CHOICE = {
    "stop.by_user.weight": "stop_by_state",
    "stop.by_buzz": "popularity_weights",
    "stop.by_situation": "stop_curve",
    "stop.linear": "stop_line",
    "stop.": "",
}
"""How the names of the choice model's weights began in format 1, and how they begin now."""


@dataclass(frozen=True, eq=False)
class Period:
    """The moments and the logged users of one split."""

    times: np.ndarray  # [moments]
    news: np.ndarray  # [moments, news], padded with 0
    weights: np.ndarray  # [moments, news], how much it was being shown
    popularity: np.ndarray  # [moments, news], the logit of what other readers had just done with it
    recent_counts: np.ndarray | None  # [3, moments, news], see ``Popularity.of_lists``; format 1 has none
    shared_signals: np.ndarray | None  # [moments, news, signals], see ``inputs.context``; nor has it these
    population: Population


class Simulator:
    def __init__(
        self, path: Path, device: str = "cpu", model: str | type | None = None, cache_dir: Path | None = None
    ) -> None:
        self.folder = folder = RunFolder.open(path)
        require_simulator(folder)
        if NEWS in folder.result.get("files", ()):
            folder.file(NEWS)  # checked now, though it is read on first use
        self.clicks_only = bool(folder.result["dataset"].get("clicks_only"))
        self.device = _usable(device)
        self.arrays = {name: tensor.numpy() for name, tensor in folder.tensors(SIMULATOR).items()}
        for array in self.arrays.values():
            array.flags.writeable = False
        self.catalogue = Catalogue(folder, *(self.arrays[name] for name in STORED))
        self.user_model = load_user_model(Source(folder, self.catalogue, self.device, model, cache_dir))
        with torch.random.fork_rng(devices=[]):
            self.choice = ChoiceModel(self.user_model.state_size)
        folder.restore(self.choice, _choice_weights(folder, self.choice))
        self.choice.to(self.device).requires_grad_(False)
        self.visits: VisitModel | None = VisitModel.read(self.arrays, "visits.")
        self.reading: ReadingModel | None = ReadingModel.read(self.arrays, "reading.")
        self.warned: set[object] = set()
        """The arguments that have had their warning, since a command makes many environments with the same."""
        self._generated: dict[int, Population] = {}

    def engine(self, count: int) -> Engine:
        """Room for ``count`` users."""
        return Engine(self.user_model.users(count), self.choice)

    def effects(self, count: int) -> Effects:
        return Effects(self.choice, self.catalogue, count)

    def engine_with(self, population: Population) -> Engine:
        """With these users in rows 0, 1 and so on."""
        engine = self.engine(len(population))
        engine.users.start(np.arange(len(population)), population)
        return engine

    def period(self, split: str) -> Period:
        if f"{split}.times" not in self.arrays:
            raise InputError(f"{self.folder.path} has no {split} days.")
        own = {name.removeprefix(f"{split}."): value for name, value in self.arrays.items()}
        return Period(
            own["times"],
            own["news"],
            own["weights"],
            own["appeal"],
            own.get("recent_counts"),
            own.get("shared_signals"),
            self._population(split),
        )

    def generated(self, history_length: int) -> Population:
        """The users that were generated beforehand, with their whole histories.

        Format 1 stores none. Its users are generated now, always the same, with ``history_length`` news each.
        """
        if self.folder.result["format"] > 1:
            return self._population("generated")
        if history_length not in self._generated:
            self._generated[history_length] = users_with_sampled_histories(
                self.user_model, GENERATED_USERS, history_length, np.random.default_rng(0)
            )
        return self._generated[history_length]

    def new_users(self, count: int, rng: np.random.Generator) -> Population:
        """Generated users or, where there is no generator, logged training users."""
        users = self.generated(0) if self.user_model.generator else self._population("train")
        return users.drawn(count, rng)

    def _population(self, name: str) -> Population:
        histories = Ragged(self.arrays[f"{name}.history_values"], self.arrays[f"{name}.history_offsets"])
        numbers = self.arrays.get(f"{name}.user_numbers", np.zeros(len(histories), np.int64))
        return Population(histories, self.arrays[f"{name}.users"], numbers)

    def typical_list_length(self, slate_size: int, split: str = "train") -> float:
        """The length of list at which a slate holds the share of clicks that it does on average.

        That is the harmonic mean of the lists of ``split`` that are long enough to hold the slate.
        Format 1 kept the lengths of the training lists alone.
        """
        counts = self.arrays[f"{split}.list_lengths" if self.folder.result["format"] > 1 else "list_lengths"][
            slate_size:
        ]
        lengths = np.arange(len(counts)) + slate_size
        return float(counts.sum() / (counts / lengths).sum()) if counts.any() else float(slate_size)


def require_simulator(folder: RunFolder) -> None:
    settings, result = folder.settings(), folder.result
    if settings.get("ranking_only"):
        raise InputError(
            f"{folder.path} was trained with ranking_only=true, so it is no simulator. Train it without."
        )
    is_mindsim = "ranking_only" in settings and (result["format"] > 1 or not result["own_model"])
    if not (is_mindsim or settings.get("build_simulator")):
        raise InputError(
            f"{folder.path} is a run of {result['model']}, and no simulator. Train it with --build_simulator=true."
        )


def _usable(device: str) -> torch.device:
    try:
        return torch.zeros(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f'device "{device}" cannot be used: {str(error).splitlines()[0]}') from error


def _choice_weights(folder: RunFolder, blank: ChoiceModel) -> dict[str, Tensor]:
    if folder.result["format"] > 1:
        return folder.tensors(BEHAVIOUR)
    weights = {}
    for name, value in folder.tensors(WEIGHTS).items():
        if old := next(filter(name.startswith, _FORMAT_1_CHOICE), None):
            weights[_FORMAT_1_CHOICE[old] + name.removeprefix(old)] = value
    # Format 1 has no effects, a penalty that adds up with each showing, and of the signals only the last day's.
    by_signal = torch.zeros_like(blank.popularity_weights)
    by_signal[[len(WINDOWS) - 1, 2 * len(WINDOWS) - 1]] = weights.get("popularity_weights", torch.zeros(2))
    fixed = {
        "popularity_weights": by_signal,
        "log_repeat_power": torch.zeros(()),
        "elasticity": torch.ones(()),
    }
    return dict(blank.named_buffers()) | weights | fixed
