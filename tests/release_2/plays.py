"""What is recorded of a stored simulator, and the part of the recording that is the same for every release.

A *play* is a few readers' first slates in one environment under one policy. Its record has the *situation* of each
slate, which a test forces on today's code: the reader, the time, the pool and the clicks. It also has the *values*
that the release computed in that situation. No random draw has to be repeated to get those again.

Every array of a record is [steps, readers, ...]. This module imports only names that all releases have.
"""

import hashlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import safetensors.numpy
import torch

import recbole_mindsim as rm

READERS = 8
SLATE_SIZE = 3
NOISE_SHARES = (0.5, 0.1, 0.9, 0.3, 0.7, 0.6)
"""For each step, the quantile that takes the place of every draw of reading noise and of browsing time."""
HOURS_AWAY = np.array([0, 1, 2, 5, 11, 23, 47, 200])
"""The hours after the end of a visit for which the hazard of returning is recorded."""
EMPTY_SHARE = 0.4
"""This takes the place of the share of slates without a click that an environment estimates in a random pilot run."""
_PLAYED_READERS = 200
_CANDIDATE_INPUTS_OF_RELEASE_3 = 60


class Play(NamedTuple):
    """The folders of ``stored/`` and the names with which an environment and its policy are made."""

    simulator: str
    env_id: str
    policy: str  # "first" always shows the first articles of the pool, so that readers see some again
    user_source: str
    has_added_effects: bool = False  # see ``_copy_with_effects``

    @property
    def name(self):
        name = f"{self.simulator} {self.env_id} {self.policy} {self.user_source}"
        return f"{name} with effects" if self.has_added_effects else name

    def make(self, reader_count):
        """Return the environment and the policy."""
        env = gym.make_vec(
            self.env_id,
            reader_count,
            simulator=_copy_with_effects(self.simulator) if self.has_added_effects else self.simulator,
            user_source=self.user_source,
            pool_size=12,
            slate_size=SLATE_SIZE,
        )
        return env, rm.Policy(_first_articles if self.policy == "first" else self.policy, env)


PLAYS_OF_RELEASE_2 = [
    Play("simulator", "MINDSim-v0", "content", "generated"),
    Play("simulator", "MINDSimLongTerm-v0", "agent", "generated"),
    Play("simulator", "MINDSim-v0", "ranker", "log"),
    Play("simulator-visits", "MINDSimVisits-v0", "oracle", "generated"),
    Play("simulator-visits", "MINDSimVisits-v0", "agent", "log"),
    Play("simulator-visits", "MINDSimLongTerm-v0", "first", "log"),
    Play("simulator-ranker", "MINDSimVisits-v0", "first", "log"),
    Play("simulator-visits", "MINDSimVisits-v0", "first", "log", has_added_effects=True),
]
PLAYS_OF_RELEASE_3 = [
    Play("simulator", "MINDSim-v0", "ranker", "log"),
    Play("simulator", "MINDSimLongTerm-v0", "first", "generated"),
    Play("simulator", "MINDSimVisits-v0", "agent", "generated"),
    Play("simulator", "MINDSimVisits-v0", "first", "log"),
    Play("simulator-ranker", "MINDSimVisits-v0", "popular", "log"),
    Play("simulator", "MINDSimVisits-v0", "first", "log", has_added_effects=True),
]


def _copy_with_effects(folder):
    """Return a copy of a simulator, in its own format, in which a slate affects staying, returning and reading.

    The stored simulators learned no such effects, because their logs are tiny. Those of real logs have them.
    """
    copy = Path(shutil.copytree(folder, f"{folder}-with-effects"))
    files = {name: copy / f"{name}.safetensors" for name in ("simulator", "behaviour")}
    arrays = safetensors.numpy.load_file(files["simulator"])
    weights = safetensors.numpy.load_file(files["behaviour"])
    if "effect_weights" in weights:  # release 2 has single effects, each an estimate with its standard error
        weights["effect_weights"] = np.float32([-0.9, -0.3, -0.5])
        arrays["visits.stay_estimates"] = np.array([[-0.4, 0.3, 0.5, -0.6, 0.2], [0.01] * 5])
        arrays["visits.return_estimates"] = np.array([[0.2, -0.4, 0.3], [0.01] * 3])
    else:  # release 3 has networks, and each gets the members of the network of clicks in another order
        for shift, outcome in enumerate(("seconds", "staying", "returning"), 1):
            for part in ("centre", "gain", "low", "high"):
                weights[f"response.{outcome}.{part}"] = weights[f"response.clicks.{part}"].copy()
            for part in ("first", "first_bias", "second", "second_bias", "last", "level"):
                weights[f"response.{outcome}.{part}"] = np.roll(weights[f"response.clicks.{part}"], shift, 0)
        for outcome in ("staying", "returning"):  # these see the reader's inputs alone
            weights[f"response.{outcome}.gain"][:_CANDIDATE_INPUTS_OF_RELEASE_3] = 0
    safetensors.numpy.save_file(arrays, files["simulator"])
    safetensors.numpy.save_file(weights, files["behaviour"])
    result = json.loads((copy / "result.json").read_text())
    for file in files.values():  # this is how both releases make a file's digest
        content_digest = hashlib.sha256(file.read_bytes()).digest()
        result["files"][file.name] = hashlib.sha256(b"[]" + content_digest).hexdigest()[:32]
    (copy / "result.json").write_text(json.dumps(result))
    return copy


def _first_articles(observation):
    return np.zeros_like(observation["slate"]) + np.arange(SLATE_SIZE)


def quantile(quantiles, share):
    """Return the one of evenly spaced ``quantiles`` below which lies this ``share`` of the distribution."""
    return quantiles[int(share * len(quantiles))]


def record_play(play, state_of, visit_values, reference_class):
    """Play with a release's own environment, and return the record of the readers who click most and stay to the end.

    Args:
        play: What to play.
        state_of: Returns the compiled step's arrays, given the release's ``Episodes``.
        visit_values: Returns the reading times, the probabilities of staying and the hazards after a step. It takes
            the ``Episodes``, the readers' records from before the step, and the reading noise.
        reference_class: The release's ``ReferenceUser``.
    """
    env, policy = play.make(_PLAYED_READERS)
    episodes = env.unwrapped.episodes
    state = state_of(episodes)
    clock = episodes.clock
    noise_quantiles = clock.noise.copy()
    observation, _ = env.reset(seed=0)
    stays_to_the_end = np.ones(_PLAYED_READERS, bool)
    steps = []
    for share in NOISE_SHARES:
        before = episodes.records.copy()
        stays_to_the_end &= ~before["is_over"]
        noise = quantile(noise_quantiles, share) if len(noise_quantiles) else 0.0
        clock.noise[:] = noise
        action = policy(observation)
        step = {
            "user": before["user"],
            "replication": before["response"] if "response" in before.dtype.names else 0 * before["user"],
            "time": before["now"],
            "end": before["end"],
            "slates_in_visit": before["place"],
            "moment": before["moment"],
            "columns": state.columns.astype(np.int32),
            "times_shown": state.shown.copy(),
            "pool": state.pool.copy(),
            "pool_weights": episodes.period.weights[before["moment"][:, None], state.columns],
            "action": action,
        }
        observation, *_ = env.step(action)
        step["click_order"] = state.turns.copy()
        step["offsets"] = state.offsets.copy()
        step["first_click_probabilities"] = state.chances.copy()
        if len(clock.traits):
            step |= visit_values(episodes, before, noise)
            step["visit_rate"] = clock.traits[before["user"], 4]
            step["browsing_seconds"] = np.full(_PLAYED_READERS, quantile(clock.browsing, share))
        steps.append(step)

    record = {key: np.array([step[key] for step in steps]) for key in steps[0]}
    click_counts = np.count_nonzero(record["click_order"], axis=(0, 2))
    most_clicks_first = np.argsort(-click_counts, kind="stable")
    kept_readers = most_clicks_first[stays_to_the_end[most_clicks_first]][:READERS]
    assert len(kept_readers) == READERS
    record = {key: array[:, kept_readers] for key, array in record.items()}
    record["click_probabilities"] = _click_probabilities(episodes, record, reference_class)
    # The release's plain reference has to agree with its compiled step.
    np.testing.assert_allclose(
        record["click_probabilities"][:, :, 0], record.pop("first_click_probabilities"), atol=1e-5
    )
    del record["offsets"]
    return record


def _click_probabilities(episodes, record, reference_class):
    """Return each position's probability of being the next click, as [steps, readers, earlier clicks, positions].

    It is 0 for more earlier clicks than the reader made.
    """
    slates = np.take_along_axis(record["pool"], record["action"], axis=2)
    probabilities = np.zeros((*slates.shape, SLATE_SIZE))
    for reader in range(READERS):
        user = episodes.population.take(record["user"][0, [reader]])
        reference = reference_class(episodes.simulator, user, episodes.list_length)
        for step, slate in enumerate(slates[:, reader].tolist()):
            order = record["click_order"][step, reader]
            clicked = [slate[position] for position in np.argsort(order) if order[position]]
            offsets = torch.tensor(record["offsets"][step, reader])
            for turn in range(min(len(clicked) + 1, SLATE_SIZE)):
                probabilities[step, reader, turn] = reference.chances(slate, clicked[:turn], offsets)[:-1]
            reference.clicks += (
                clicked  # ``remember`` would count the repeats, which the offsets hold already
            )
    return probabilities


def write_records(stored, inputs, plays, *release_parts):
    """Write ``plays.npz`` in the folder ``stored``. ``release_parts`` are the last arguments of ``record_play``."""
    torch.set_num_threads(1)
    arrays = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        os.chdir(shutil.copytree(stored, Path(scratch, "stored")))
        for name in inputs:
            shutil.copytree(stored.parents[1] / "release_1" / "stored" / name, name)
        for play in plays:
            record = record_play(play, *release_parts)
            arrays |= {f"{play.name}/{key}": array for key, array in record.items()}
        os.chdir(stored)
    np.savez_compressed(stored / "plays.npz", **arrays)


def read_record(play):
    """Return the record of ``play`` from the working directory, which is a copy of ``stored/``."""
    prefix = f"{play.name}/"
    with np.load("plays.npz") as arrays:
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
