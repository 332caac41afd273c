"""A simulator as files of its run folder."""

import functools
from dataclasses import fields
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import safetensors.numpy
import safetensors.torch
import torch

from recbole_mindsim.core import migrations
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import PARTS
from recbole_mindsim.features.inputs import INPUTS
from recbole_mindsim.model.behaviour.choice import ChoiceModel
from recbole_mindsim.model.behaviour.response import Response
from recbole_mindsim.model.behaviour.visits import ReadingModel, VisitModel
from recbole_mindsim.runs.folder import (
    BEHAVIOUR,
    ENTITIES,
    NEWS,
    SIMULATOR,
    RunFolder,
    RunSource,
    add_to_users_file,
    load_weights,
)
from recbole_mindsim.simulator.habits import Habits
from recbole_mindsim.simulator.requests import LoggedRequests
from recbole_mindsim.simulator.simulator import USER_CHECKS, Period, Simulator
from recbole_mindsim.simulator.soundness import check_arrays
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.generated import users_with_sampled_histories
from recbole_mindsim.simulator.users.interface import Source, UserModel
from recbole_mindsim.simulator.users.population import Population

_OF_CATALOGUE = [field.name for field in fields(Catalogue)][2:]
_RESPONSE = "response."
_OF_PERIOD = [
    field.name for field in fields(Period) if field.name not in ("population", "requests", "habits")
]
_UNKNOWN_READERS = 1000


def save_simulator(simulator: Simulator, folder: Path) -> None:
    catalogue = simulator.catalogue
    arrays = {name: getattr(catalogue, name) for name in _OF_CATALOGUE}
    arrays["impressions_per_user"] = simulator.impressions_per_user
    arrays["generated.has_held_out_users"] = np.array([simulator.has_held_out_users])
    if simulator.failed_checks is not None:
        arrays["generated.failed"] = np.isin(USER_CHECKS, simulator.failed_checks)
    arrays |= _arrays_of("visits.", simulator.visits) | _arrays_of("reading.", simulator.reading)
    private_arrays: dict[str, np.ndarray] = {}
    generated = _arrays_of("generated.", simulator.generated, simulator.generated_habits)
    (private_arrays if simulator.generated_are_private else arrays).update(generated)
    for split, period in simulator.periods.items():
        arrays |= {f"{split}.{name}": getattr(period, name) for name in _OF_PERIOD}
        private_arrays |= _arrays_of(f"{split}.", period.population, period.requests, period.habits)
    add_to_users_file(folder, private_arrays)
    (folder / SIMULATOR).write_bytes(
        safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    )
    weights = simulator.choice.state_dict() | simulator.response.state_dict(prefix=_RESPONSE)
    (folder / BEHAVIOUR).write_bytes(
        safetensors.torch.save({name: value.cpu().contiguous() for name, value in weights.items()})
    )
    pyarrow.parquet.write_table(catalogue.news, folder / NEWS)
    if vectors := catalogue.entity_vectors:
        pyarrow.parquet.write_table(
            pa.table({"id": list(vectors), "vector": list(vectors.values())}), folder / ENTITIES
        )


def _arrays_of(prefix: str, *parts: Any) -> dict[str, np.ndarray]:
    """Return the arrays of those ``parts`` of a simulator that it has, by their names after ``prefix``."""
    return {name: array for part in parts if part is not None for name, array in part.arrays(prefix).items()}


def load_simulator(
    run: RunSource, device: str = "cpu", model: str | type | None = None, **overrides: Any
) -> Simulator:
    """Compiled code checks no index, so every array is checked here, whatever its format was."""
    folder = RunFolder.open(run, model, **overrides)
    require_simulator(folder)
    try:
        simulator = _assembled(folder, _usable(device))
        check_arrays(simulator)
    except InputError:
        raise
    except (KeyError, ValueError, IndexError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{folder.path / SIMULATOR} is damaged, or is another run's ({error}). Copy the whole run folder again."
        ) from error
    return simulator


def require_simulator(folder: RunFolder) -> None:
    if not folder.holds(SIMULATOR):
        raise InputError(
            f"{folder.path} is a run of {folder.result['model']}, and no simulator. "
            "Train it with --build_simulator=true, and without ranking_only."
        )


def _assembled(folder: RunFolder, device: torch.device) -> Simulator:
    result, read = folder.result, functools.cache(folder.arrays)
    entities = _table(folder, ENTITIES).to_pydict() if folder.holds(ENTITIES) else {"id": [], "vector": []}
    entity_vectors = dict(zip(entities["id"], np.array(entities["vector"], np.float32), strict=True))
    catalogue = Catalogue(
        _table(folder, NEWS), entity_vectors, *(read(SIMULATOR)[name] for name in _OF_CATALOGUE)
    )
    if len(catalogue.news) + 1 != len(catalogue):
        raise InputError(f"{folder.path / NEWS} is another run's. Copy the whole run folder again.")
    name = None if result["own_model"] else str(result["model"])
    user_model = Source(name, folder.settings(), folder.weights(), partial(_load, folder), device).user_model(
        catalogue
    )

    def sample_users(count: int) -> dict[str, np.ndarray]:
        return users_with_sampled_histories(user_model, count, np.random.default_rng(0)).arrays("generated.")

    with torch.random.fork_rng(devices=[]):
        choice, response = ChoiceModel(user_model.state_size), Response()
    blank = {name: value.numpy() for name, value in response.state_dict(prefix=_RESPONSE).items()}
    arrays, weights = migrations.simulator(result, read, sample_users, blank, INPUTS)
    private_arrays = folder.users()
    arrays |= private_arrays
    for array in arrays.values():
        array.flags.writeable = False
    load_weights(choice, {name: own for name, own in weights.items() if name not in blank})
    load_weights(response, {name.removeprefix(_RESPONSE): weights[name] for name in blank})
    failed = tuple(compress(USER_CHECKS, arrays.get("generated.failed", ())))
    has_generated = user_model.generator and "generated.users" in arrays
    visits = VisitModel.read(arrays, "visits.")
    reading = ReadingModel.read(arrays, "reading.")
    return Simulator(
        name=str(folder.path),
        dataset=result["dataset"],
        hides_labels=not result["earlier_clicks"],
        user_model=user_model,
        choice=choice.to(device).requires_grad_(False),
        response=response.to(device).requires_grad_(False),
        visits=visits,
        reading=reading,
        periods={
            split: _period(arrays, f"{split}.", user_model, visits, reading)
            for split in PARTS
            if f"{split}.times" in arrays
        },
        impressions_per_user=arrays["impressions_per_user"],
        generated=Population.read(arrays, "generated.") if has_generated else None,
        generated_habits=Habits.read(arrays, "generated."),
        has_held_out_users=bool(arrays["generated.has_held_out_users"].item()),
        generated_are_private="generated.users" in private_arrays,
        failed_checks=failed if "generated.failed" in arrays else None,
    )


def _period(
    arrays: dict[str, np.ndarray],
    prefix: str,
    user_model: UserModel,
    visits: VisitModel | None,
    reading: ReadingModel | None,
) -> Period:
    """Return the period that ``arrays`` hold under ``prefix``. Without the file of users, all who come are new."""
    stored: dict[str, Any] = {name: arrays[prefix + name] for name in _OF_PERIOD if prefix + name in arrays}
    habits = Habits.read(arrays, prefix)
    if f"{prefix}users" in arrays:
        requests = LoggedRequests.read(arrays, prefix)
        return Period(Population.read(arrays, prefix), requests=requests, habits=habits, **stored)
    if visits and not habits:
        habits = Habits.of_unknown_readers(_UNKNOWN_READERS, visits, reading, np.random.default_rng(0))
    zeros = np.zeros(len(habits.levels) if habits else _UNKNOWN_READERS, np.int64)
    histories = Ragged.from_lengths(np.zeros(0, np.int32), zeros)
    return Period(Population(histories, user_model.encode(histories), zeros), habits=habits, **stored)


def _load(folder: RunFolder) -> Any:
    from recbole_mindsim.runs.run import load  # MINDSim's own user model needs no RecBole

    return load(folder)


def _table(folder: RunFolder, name: str) -> pa.Table:
    try:
        return pyarrow.parquet.ParquetFile(folder.file(name)).read()  # read_table would import pandas
    except pa.ArrowInvalid as error:
        raise InputError(f"{folder.path / name} is damaged. Copy it again.") from error


def _usable(device: str) -> torch.device:
    try:
        return torch.zeros(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f'device "{device}" cannot be used: {str(error).splitlines()[0]}') from error
