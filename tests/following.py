"""Plays an environment beside the plain reference of each of its users."""

import copy
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pytest
import torch
from reference import ReferenceUser, plain_hidden_logit, plain_position_logits

from recbole_mindsim.core.jit import compiled
from recbole_mindsim.data.log import HOUR
from recbole_mindsim.features.inputs import (
    LAST_SLATE,
    LIST_SHAPE,
    MEAN_TRAFFIC,
    POSITION,
    SHOWINGS,
    SIMILARITY_TO_LIST,
    TRACE_COUNTS,
    TRAFFIC,
    position_input,
)
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.kernel.choice import STOP, clicks_again, draw_position
from recbole_mindsim.simulator.kernel.layout import CLICKED


@compiled
def next_click(step_key, turn, slate, probabilities):
    """Return the position that the kernel's draws give with the reference's ``probabilities``, or ``STOP``."""
    if clicks_again(step_key, turn, 1 - probabilities[-1]):
        return draw_position(step_key, turn, slate, probabilities)
    return STOP


def with_random_responses(simulator, scale=0.3):
    """Give the response networks random weights, so that every input counts and the ensembles' members differ."""
    generator = torch.Generator().manual_seed(0)
    for network in simulator.response.children():
        for weights in (*network.parameters(), network.level):
            weights.copy_(scale * torch.randn(weights.shape, generator=generator) / weights.size(-1) ** 0.5)
        network.gain.fill_(0.5)
        network.low.fill_(-3)
        network.high.fill_(5)
    return simulator


def with_random_hidden_model(simulator):
    """Give the hidden states' priors and the curve of position random weights.

    The hidden logits then spread so far that some reach the floor, and some the ceiling.
    """
    generator = torch.Generator().manual_seed(1)
    hidden = simulator.hidden
    choice = simulator.choice
    for weights in (*hidden.parameters(), choice.position_weights, choice.usual_position_terms):
        weights.copy_(0.2 * torch.randn(weights.shape, generator=generator))
    hidden.article_scales.copy_(torch.tensor([1, 0.4]))
    hidden.taste_scales.fill_(hidden.feature_count**-0.5)
    return simulator


class _Offer(NamedTuple):
    """One user's pool and random key just before a step."""

    time: float
    step_key: np.uint64
    mean_traffic: np.ndarray
    # The rest have an entry for each article of the pool.
    articles: np.ndarray
    times_shown: np.ndarray
    appeal: np.ndarray
    hours_old: np.ndarray
    traffic: np.ndarray
    true_logits: np.ndarray


class _Follower:
    """Follows the user in one ``row`` of an environment through one episode."""

    def __init__(self, episodes, row, options):
        simulator = episodes.simulator
        readers = episodes.readers
        user = readers.population.take(readers.records["user"][[row]])
        self.episodes = episodes
        self.row = row
        self.options = options
        self.user = ReferenceUser(simulator, user, readers.tables.logged_list.length)
        self.member = readers.responses[row]
        replication = readers.records["replication"][row]
        self.article_states = readers.tables.replications.article_states[replication]
        self.taste = readers.tables.replications.tastes[replication, readers.records["user"][row]]
        self.boredom = np.zeros(simulator.catalogue.topics.max() + 1)

    def offer(self, observation, true_logits, mean_traffic):
        """Note what the next step starts from. ``mean_traffic`` has a row for each moment."""
        episodes = self.episodes
        row = self.row
        moment = episodes.pools.state.records["moment"][row]
        published = episodes.simulator.lives.published[observation["pool"][row]]
        return _Offer(
            time=episodes.readers.records["now"][row],
            step_key=episodes.readers.records["step_key"][row],
            mean_traffic=mean_traffic[moment],
            articles=observation["pool"][row],
            times_shown=observation["shown"][row],
            appeal=episodes.period.appeal[moment, episodes.pools.state.columns[row]],
            hours_old=(episodes.period.times[moment] - published) / HOUR,
            traffic=episodes.signal_table[episodes.signal_rows[row]],
            true_logits=true_logits[row],
        )

    def check_step(self, offer, action, padded_slate, first_click_probabilities):
        """Compare the step that followed ``offer`` with the reference, and return the reference's clicks."""
        readers = self.episodes.readers
        positions = np.flatnonzero(padded_slate)
        slate = padded_slate[positions].tolist()
        assert slate == list(dict.fromkeys(offer.articles[action]))
        indices = action[positions]
        simulator = self.episodes.simulator
        topics = simulator.catalogue.topics[slate]
        hidden_logits = torch.tensor(
            [
                plain_hidden_logit(simulator, article, hours_old, self.article_states[article], self.taste)
                for article, hours_old in zip(slate, offer.hours_old[indices], strict=True)
            ]
        )
        offsets = torch.tensor(offer.appeal[indices]).float()
        boredom = -4 * torch.tensor(self.boredom[topics]).float()

        inputs = self._inputs(offer, slate, indices, positions)
        self._check_true_logits(offer.true_logits[indices], slate, inputs, offsets, hidden_logits, boredom)
        position_bias = -torch.tensor(self.options.get("position_bias", 0) * np.log1p(positions)).float()
        if "position_bias" not in self.options:
            offsets += plain_position_logits(simulator.choice, positions)
        offsets += self.user.response(inputs, slate, self.member)
        clicked = self._draw_clicks(
            offer.step_key,
            slate,
            (offsets, hidden_logits, boredom + position_bias),
            first_click_probabilities[positions],
        )

        lengths = readers.tables.visits.reading_lengths[clicked].sum(axis=0)
        drawn_reading = readers.state.traces.sums[self.row, LAST_SLATE, TRACE_COUNTS.index("own seconds")]
        self.user.remember(slate, clicked, offer.time, [*lengths, drawn_reading])
        if self.episodes.options.env == "MINDSimLongTerm-v0":
            excess = np.bincount(topics, minlength=len(self.boredom)) - max(1, round(0.3 * len(action)))
            self.boredom = 0.95 * self.boredom + np.maximum(excess, 0) / len(action)
        return clicked

    def _inputs(self, offer, slate, indices, positions):
        """Return the reference's inputs, completed with those that come from the pool."""
        inputs = self.user.inputs(slate, offer.time)
        inputs.reader[0, MEAN_TRAFFIC.columns] = offer.mean_traffic
        candidates = inputs.candidates[0]
        candidates[:, TRAFFIC.columns] = offer.traffic[indices]
        candidates[offer.times_shown[indices] == CLICKED, SHOWINGS.start] = np.log1p(CLICKED)
        sees_positions = self.episodes.simulator.knows_position_bias and "position_bias" not in self.options
        candidates[:, POSITION.start] = position_input(positions) if sees_positions else np.nan
        return inputs

    def _check_true_logits(self, true_logits, slate, inputs, offsets, hidden_logits, boredom):
        """Check the logits that the oracle sees, in which no article has a position or a list."""
        alone = copy.deepcopy(inputs)
        alone.candidates[..., POSITION.columns] = np.nan
        alone.candidates[..., SIMILARITY_TO_LIST.columns] = np.nan
        alone.reader[:, LIST_SHAPE.columns] = np.nan
        response = self.user.response(alone, slate, self.member)
        expected = self.user.chances(slate, [], offsets + response, hidden_logits, boredom)[:-1]
        odds = np.exp(true_logits.astype(float))
        np.testing.assert_allclose(odds / odds.sum(), expected / expected.sum(), atol=1e-4)

    def _draw_clicks(self, step_key, slate, effects, first_click_probabilities):
        clicked = []
        for turn in range(1 if self.options.get("single_click") else len(slate)):
            probabilities = self.user.chances(slate, clicked, *effects)
            if turn == 0:
                np.testing.assert_allclose(first_click_probabilities, probabilities[:-1], atol=1e-4)
            position = next_click(step_key, turn, np.int32(slate), probabilities)
            if position == STOP:
                break
            clicked.append(slate[position])
        return clicked


def follow_the_reference(simulator, name, steps, users=3, **options):
    """Check that the first click's probabilities are the reference's, and with the same draws all the clicks too.

    Return the number of clicks. This changes ``simulator``.
    """
    with_random_hidden_model(with_random_responses(simulator))
    simulator.response.slate_seconds.fill_(100)
    simulator.choice.stop_line.bias.sub_(1.5)
    env = gym.make_vec(name, users, simulator=simulator, click_probabilities=True, **options)
    view = EnvView(env)
    period = env.episodes.period
    mean_traffic = period.usual(period.signals)
    observation, _ = env.reset(seed=0)
    env.action_space.seed(0)
    followers = [None] * users
    click_count = 0
    for _ in range(steps):
        for row in np.flatnonzero(observation["slate"][:, 0] == 0):
            followers[row] = _Follower(env.episodes, row, options)
        true_logits = view.true_logits()
        offers = [follower.offer(observation, true_logits, mean_traffic) for follower in followers]
        actions = env.action_space.sample()
        observation, rewards, _, _, info = env.step(actions)
        for row in np.flatnonzero(info["_click_probabilities"]):
            slate = observation["slate"][row]
            probabilities = info["click_probabilities"][row]
            clicked = followers[row].check_step(offers[row], actions[row], slate, probabilities)
            assert set(clicked) == set(slate[observation["clicks"][row] > 0])
            assert rewards[row] == pytest.approx(len(clicked))
            click_count += len(clicked)
    return click_count
