"""Writes a simulator as files of its run folder, and loads it again.

The file ``SIMULATOR`` has the arrays, and ``BEHAVIOUR`` the weights of the choice model, the priors of the
hidden states, the response networks and the imitation of the log's recommender.
``NEWS`` has the table of articles, and ``ENTITIES`` the vectors of the entities that they mention. The *file of users*
has all that is about one real reader, so that a folder can be shared without it.
"""

import functools
import json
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
from recbole_mindsim.data.attributes import Coders, json_as_array
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import PARTS
from recbole_mindsim.features.inputs import INPUTS
from recbole_mindsim.model.layers.response_network import with_current_inputs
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
from recbole_mindsim.simulator.earlier_events import HourlyTraffic, LoggedSlates
from recbole_mindsim.simulator.lives import Lives
from recbole_mindsim.simulator.logging_policy import Imitation, LoggingPolicy
from recbole_mindsim.simulator.reader.choice import ChoiceModel
from recbole_mindsim.simulator.reader.habits import Habits
from recbole_mindsim.simulator.reader.hidden import HiddenModel, Posterior
from recbole_mindsim.simulator.reader.response import Response
from recbole_mindsim.simulator.reader.visits import ReadingModel, VisitModel
from recbole_mindsim.simulator.requests import LoggedRequests
from recbole_mindsim.simulator.simulator import LAST_DAYS, USER_CHECKS, Period, Simulator
from recbole_mindsim.simulator.soundness import check_arrays
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.simulator.users.generated import users_with_sampled_histories
from recbole_mindsim.simulator.users.interface import Source, UserModel
from recbole_mindsim.simulator.users.population import Population

_CATALOGUE_ARRAYS = [
    field.name for field in fields(Catalogue) if field.name not in ("news", "entity_vectors", "coders")
]
_PERIOD_ARRAYS = [
    field.name
    for field in fields(Period)
    if field.name not in ("population", "requests", "habits", "states", "summaries", "article_states")
]
"""These fields of a ``Period`` are plain arrays, and say nothing about any one reader."""
_RESPONSE_PREFIX = "response."
_HIDDEN_PREFIX = "hidden."
_LOGGING_PREFIX = "logging_policy."
_UNKNOWN_READERS = 1000
"""Without the file of users, each split has this many users without a history."""


def save_simulator(simulator: Simulator, folder: Path) -> None:
    """Write the simulator's files into ``folder``. Whatever is about one real reader goes into the file of users.

    Generated users go there too if they may be copies of real ones. "generated.failed" says for each of the
    ``USER_CHECKS``, which compare generated with real users, whether it failed.
    """
    catalogue = simulator.catalogue
    arrays = {name: getattr(catalogue, name) for name in _CATALOGUE_ARRAYS}
    arrays["attributes"] = json_as_array(catalogue.coders.stored())
    arrays["impressions_per_user"] = simulator.impressions_per_user
    arrays["generated.has_held_out_users"] = np.array([simulator.has_held_out_users])
    if simulator.failed_checks is not None:
        arrays["generated.failed"] = np.isin(USER_CHECKS, simulator.failed_checks)
    arrays |= _arrays_of("visits.", simulator.visits) | _arrays_of("reading.", simulator.reading)
    arrays |= _arrays_of("articles.", simulator.lives, simulator.article_states)
    arrays |= _arrays_of(_LOGGING_PREFIX, simulator.imitation)
    private_arrays = _arrays_of("logged_slates.", simulator.logged_slates)
    # In a quiet hour, the traffic is that of one reader.
    private_arrays |= _arrays_of("hourly_traffic.", simulator.hourly_traffic)
    generated = _arrays_of("generated.", simulator.generated, simulator.generated_habits)
    (private_arrays if simulator.generated_are_private else arrays).update(generated)
    for split, period in simulator.periods.items():
        arrays |= {f"{split}.{name}": getattr(period, name) for name in _PERIOD_ARRAYS}
        arrays |= _arrays_of(f"{split}.articles.", period.article_states)
        private_arrays |= _arrays_of(
            f"{split}.", period.population, period.requests, period.habits, period.states
        )
        if period.summaries is not None:
            private_arrays[f"{split}.history_summaries"] = period.summaries
    add_to_users_file(folder, private_arrays)
    (folder / SIMULATOR).write_bytes(
        safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
    )

    weights = simulator.choice.state_dict() | simulator.response.state_dict(prefix=_RESPONSE_PREFIX)
    weights |= simulator.hidden.state_dict(prefix=_HIDDEN_PREFIX)
    if simulator.logging_policy:
        weights |= simulator.logging_policy.state_dict(prefix=_LOGGING_PREFIX)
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
    """Load the simulator of ``run``. ``model`` and ``overrides`` are as for ``RunFolder.open``.

    Compiled code checks no index, so every array is checked here, whatever format it was stored in.
    """
    folder = RunFolder.open(run, model, **overrides)
    require_simulator(folder)
    try:
        simulator = _read_simulator(folder, _usable_device(device))
        check_arrays(simulator)
    except InputError:
        raise
    except (KeyError, ValueError, IndexError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{folder.path / SIMULATOR} is damaged, or is another run's ({error}). Copy the whole run folder again."
        ) from error
    return simulator


def require_simulator(folder: RunFolder) -> None:
    """Refuse a run that has no simulator."""
    if not folder.holds(SIMULATOR):
        raise InputError(
            f"{folder.path} is a run of {folder.result['model']}, and no simulator. "
            "Train it with --build_simulator=true, and without ranking_only."
        )


def _read_simulator(folder: RunFolder, device: torch.device) -> Simulator:
    """Assemble the simulator from the files of ``folder``, migrating them if they are of an earlier format.

    ``blank_weights`` are untrained ones that add nothing, for the parts that a format lacked. ``with_current_inputs``
    rearranges stored weights for today's ``INPUTS`` of those networks. The result's "earlier_clicks" is false if the
    run counted traffic without the clicks of the days being scored.
    """
    result = folder.result
    read_arrays = functools.cache(folder.arrays)
    # "own_model" says that the run was trained with a custom class, and not with a model of this package.
    bundled_name = None if result["own_model"] else str(result["model"])
    source = Source(bundled_name, folder.settings(), folder.weights(), partial(_load_run, folder), device)
    user_model = source.user_model(_read_catalogue(folder, read_arrays(SIMULATOR)))

    def sample_users(count: int) -> dict[str, np.ndarray]:
        """Return the arrays of ``count`` new generated users, for a format that did not store any."""
        return users_with_sampled_histories(user_model, count, np.random.default_rng(0)).arrays("generated.")

    with torch.random.fork_rng(devices=[]):  # initial weights must not disturb the caller's random numbers
        choice = ChoiceModel(user_model.state_size)
        response = Response()
    vector_size = user_model.catalogue.news_vectors.shape[1]
    blank_weights = response.state_dict(prefix=_RESPONSE_PREFIX) | choice.state_dict()
    blank_weights |= HiddenModel(vector_size).state_dict(prefix=_HIDDEN_PREFIX)
    blank_arrays = {name: weight.numpy() for name, weight in blank_weights.items()}
    arrays, stored_weights = migrations.simulator(result, read_arrays, sample_users, blank_arrays, INPUTS)
    weights = with_current_inputs(stored_weights)
    projected_count = len(weights[f"{_HIDDEN_PREFIX}feature_offsets"])
    hidden = HiddenModel(vector_size, projected_count, user_model.catalogue.coders)
    modules = {"": choice, _RESPONSE_PREFIX: response, _HIDDEN_PREFIX: hidden}
    logging_policy = None
    if f"{_LOGGING_PREFIX}by_input" in weights:
        logging_policy = LoggingPolicy(user_model.catalogue).requires_grad_(False)
        modules[_LOGGING_PREFIX] = logging_policy
    for prefix, module in modules.items():
        load_weights(module, {name: weights[prefix + name] for name in module.state_dict()})

    private_arrays = migrations.simulators_users(folder.users())
    arrays |= private_arrays
    for array in arrays.values():
        array.flags.writeable = False
    visits = VisitModel.read(arrays, "visits.")
    reading = ReadingModel.read(arrays, "reading.")
    splits = [split for split in (*PARTS, LAST_DAYS) if f"{split}.times" in arrays]
    has_generated = user_model.generator and "generated.users" in arrays
    was_checked = "generated.failed" in arrays  # that array says for each of USER_CHECKS whether it failed
    return Simulator(
        name=str(folder.path),
        dataset=result["dataset"],
        hides_labels=not result["earlier_clicks"],
        user_model=user_model,
        choice=choice.requires_grad_(False),
        hidden=hidden.requires_grad_(False),
        response=response.requires_grad_(False),
        visits=visits,
        reading=reading,
        periods={split: _read_period(arrays, f"{split}.", user_model, visits, reading) for split in splits},
        lives=Lives.read(arrays, "articles."),
        impressions_per_user=arrays["impressions_per_user"],
        generated=Population.read(arrays, "generated.") if has_generated else None,
        generated_habits=Habits.read(arrays, "generated."),
        failed_checks=tuple(compress(USER_CHECKS, arrays["generated.failed"])) if was_checked else None,
        has_held_out_users=bool(arrays["generated.has_held_out_users"].item()),
        generated_are_private="generated.users" in private_arrays,
        article_states=Posterior.read(arrays, "articles."),
        logged_slates=LoggedSlates.read(arrays, "logged_slates."),
        hourly_traffic=HourlyTraffic.read(arrays, "hourly_traffic."),
        logging_policy=logging_policy,
        imitation=Imitation.read(arrays, _LOGGING_PREFIX),
    )


def _read_catalogue(folder: RunFolder, arrays: dict[str, np.ndarray]) -> Catalogue:
    """Build the catalogue from the folder's tables of articles and entities, and from the simulator's ``arrays``."""
    entity_vectors = {}
    if folder.holds(ENTITIES):
        entities = _read_table(folder, ENTITIES).to_pydict()
        entity_vectors = dict(zip(entities["id"], np.array(entities["vector"], np.float32), strict=True))
    coders = Coders.read(json.loads(arrays["attributes"].tobytes()) if "attributes" in arrays else {})
    stored = {name: arrays[name] for name in _CATALOGUE_ARRAYS}
    catalogue = Catalogue(_read_table(folder, NEWS), entity_vectors, coders=coders, **stored)
    if len(catalogue.news) + 1 != len(catalogue):
        raise InputError(f"{folder.path / NEWS} is another run's. Copy the whole run folder again.")
    return catalogue


def _read_period(
    arrays: dict[str, np.ndarray],
    prefix: str,
    user_model: UserModel,
    visits: VisitModel | None,
    reading: ReadingModel | None,
) -> Period:
    """Return the period that ``arrays`` hold under ``prefix``.

    If the folder had no file of users, the period gets users without a history, and no logged requests.

    If the simulator has a model of visits, those users' habits of staying, returning and reading are drawn from its
    prior.
    """
    stored: dict[str, Any] = {
        name: arrays[prefix + name] for name in _PERIOD_ARRAYS if prefix + name in arrays
    }
    stored["article_states"] = Posterior.read(arrays, f"{prefix}articles.")
    habits = Habits.read(arrays, prefix)
    if f"{prefix}users" in arrays:
        requests = LoggedRequests.read(arrays, prefix)
        states = Posterior.read(arrays, prefix)
        return Period(
            Population.read(arrays, prefix),
            states=states,
            summaries=arrays.get(f"{prefix}history_summaries"),
            requests=requests,
            habits=habits,
            **stored,
        )
    if visits and not habits:
        habits = Habits.of_unknown_readers(_UNKNOWN_READERS, visits, reading, np.random.default_rng(0))
    zeros = np.zeros(len(habits.levels) if habits else _UNKNOWN_READERS, np.int64)
    histories = Ragged.from_lengths(np.zeros(0, np.int32), zeros)
    return Period(Population(histories, user_model.encode(histories), zeros), habits=habits, **stored)


def _load_run(folder: RunFolder) -> Any:
    """Load the whole run. That imports RecBole, which MINDSim's user model otherwise does without."""
    from recbole_mindsim.runs.run import load

    return load(folder)


def _read_table(folder: RunFolder, name: str) -> pa.Table:
    try:
        return pyarrow.parquet.ParquetFile(folder.file(name)).read()  # ``read_table`` would import pandas
    except pa.ArrowInvalid as error:
        raise InputError(f"{folder.path / name} is damaged. Copy it again.") from error


def _usable_device(name: str) -> torch.device:
    """Return the torch device ``name``, or raise an ``InputError`` if no tensor can be made on it."""
    try:
        return torch.zeros(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(f'device "{name}" cannot be used: {str(error).splitlines()[0]}') from error
