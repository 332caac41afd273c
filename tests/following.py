"""Plays an environment beside the plain reference of each of its users."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from reference import ReferenceUser

from recbole_mindsim.core.jit import compiled
from recbole_mindsim.features.inputs import SHOWINGS, TRACE_COUNTS, position_input
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.kernel.layout import CLICKED


@compiled
def next_click(key, turn, slate, chances):
    return winner(key, turn, slate, chances) if goes_on(key, turn, 1 - chances[-1]) else -1


def with_random_responses(simulator, size=0.3):
    """Every input of every network counts, and the responses differ."""
    draws = torch.Generator().manual_seed(0)
    for network in simulator.response.children():
        for weights in (*network.parameters(), network.level):
            weights.copy_(size * torch.randn(weights.shape, generator=draws) / weights.size(-1) ** 0.5)
        network.gain.fill_(0.5), network.low.fill_(-3), network.high.fill_(5)
    return simulator


def follow_the_reference(simulator, name, steps, users=3, **options):
    """The first click's chances agree, and with the same luck so do all the clicks. Returns their number."""
    with_random_responses(simulator).response.slate_seconds.fill_(100)
    simulator.choice.stop_line.bias.sub_(1.5)
    env = gym.make_vec(name, users, simulator=simulator, click_probabilities=True, **options)
    episodes, view, (seen, _) = env.episodes, EnvView(env), env.reset(seed=0)
    env.action_space.seed(0)
    plain, boredom, total = {}, {}, 0
    for _ in range(steps):
        for row in np.flatnonzero(seen["slate"][:, 0] == 0):
            plain[row] = ReferenceUser(
                simulator, episodes.population.take(episodes.records["user"][[row]]), episodes.list_length
            )
            boredom[row] = np.zeros(simulator.catalogue.topics.max() + 1)
        action, popularity = (
            env.action_space.sample(),
            episodes.period.appeal[episodes.records["moment"][:, None], episodes.arrays.columns],
        )
        keys, pool, logits = episodes.records["step_key"].copy(), seen["pool"], view.true_logits()
        moments = episodes.records["moment"].copy()
        times, signals, shown = (
            episodes.records["now"].copy(),
            episodes.signal_table[episodes.signal_rows],
            seen["shown"],
        )
        seen, reward, _, _, info = env.step(action)
        for row in np.flatnonzero(info["_click_probabilities"]):
            user, places = plain[row], np.flatnonzero(seen["slate"][row])
            slate, time = seen["slate"][row, places].tolist(), times[row]
            assert slate == list(dict.fromkeys(pool[row, action[row]]))
            topics = simulator.catalogue.topics[slate]
            own = popularity[row, action[row, places]] - 4 * boredom[row][topics]
            inputs, number = user.inputs(slate, time), episodes.records["response"][row]
            candidates = inputs.candidates[0]
            candidates[:, APPEAL:SHOWINGS] = signals[row, action[row, places]]
            candidates[shown[row, action[row, places]] == CLICKED, SHOWINGS] = np.log1p(CLICKED)
            inputs.reader[0, ON_OFFER:HOUR_SINE] = episodes.period.usual(episodes.period.signals)[
                moments[row]
            ]
            learns = simulator.knows_position_bias and "position_bias" not in options
            candidates[:, PLACE] = position_input(places) if learns else np.nan
            alone = copy.deepcopy(inputs)
            alone.candidates[0][:, [PLACE, LIKENESS, SAME_TOPIC]] = alone.reader[0, :ON_OFFER] = np.nan
            odds = np.exp(logits[row, action[row, places]].astype(float))
            first = user.chances(slate, [], torch.tensor(own).float() + user.response(alone, slate, number))[
                :-1
            ]
            np.testing.assert_allclose(odds / odds.sum(), first / first.sum(), atol=1e-4)
            own = torch.tensor(own - options.get("position_bias", 0) * np.log1p(places)) + user.response(
                inputs, slate, number
            )
            np.testing.assert_allclose(
                episodes.arrays.inputs[row, places, APPEAL:], candidates[:, APPEAL:], atol=2e-3
            )
            clicked = []
            while len(clicked) < (1 if options.get("single_click") else len(slate)):
                chances = user.chances(slate, clicked, own.float())
                if not clicked:
                    np.testing.assert_allclose(
                        info["click_probabilities"][row, places], chances[:-1], atol=1e-4
                    )
                if (place := next_click(keys[row], len(clicked), np.int32(slate), chances)) < 0:
                    break
                clicked.append(slate[place])
            assert set(clicked) == set(seen["slate"][row][seen["clicks"][row] > 0])
            assert reward[row] == pytest.approx(len(clicked))
            surplus = episodes.arrays.traces.sums[row, LAST, len(TRACE_COUNTS) - 1]  # which is drawn
            user.remember(slate, clicked, time, [*episodes.task.lengths[clicked].sum(axis=0), surplus])
            total += len(clicked)
            if "LongTerm" in name:
                size = action.shape[1]
                excess = np.bincount(topics, minlength=len(boredom[row])) - max(1, round(0.3 * size))
                boredom[row] = 0.95 * boredom[row] + np.maximum(excess, 0) / size
    return total
