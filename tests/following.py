"""Plays an environment beside the plain reference of each of its users."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from recbole_mindsim.core.jit import compiled
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.kernel.clicks import goes_on, winner
from recbole_mindsim.simulator.reference import ReferenceUser


@compiled
def next_click(key, turn, slate, chances):
    return winner(key, turn, slate, chances) if goes_on(key, turn, 1 - chances[-1]) else -1


def follow_the_reference(simulator, name, steps, users=3, **options):
    """The first click's chances agree, and with the same luck so do all the clicks. Returns their number."""
    simulator.choice.effect_weights.copy_(torch.tensor([-0.9, -0.5, -0.7]))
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
            episodes.period.appeal[episodes.records["moment"][:, None], episodes._state.columns],
        )
        keys, pool, logits = episodes.records["step_key"].copy(), seen["pool"], view.true_logits()
        seen, reward, _, _, info = env.step(action)
        for row in np.flatnonzero(info["_click_probabilities"]):
            user, places = plain[row], np.flatnonzero(seen["slate"][row])
            slate, time = seen["slate"][row, places].tolist(), info["time"][row] if "time" in info else None
            assert slate == list(dict.fromkeys(pool[row, action[row]]))
            topics = simulator.catalogue.topics[slate]
            own = popularity[row, action[row, places]] - 4 * boredom[row][topics]
            alone = torch.tensor(own) + torch.cat([user.effects([news], time) for news in slate])
            odds = np.exp(logits[row, action[row, places]].astype(float))
            first = user.chances(slate, [], alone.float())[:-1]
            np.testing.assert_allclose(odds / odds.sum(), first / first.sum(), atol=1e-4)

            own = torch.tensor(own - options.get("position_bias", 0) * np.log1p(places)) + user.effects(
                slate, time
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
            user.remember(slate, clicked, time or 0)
            total += len(clicked)
            if "LongTerm" in name:
                size = action.shape[1]
                excess = np.bincount(topics, minlength=len(boredom[row])) - max(1, round(0.3 * size))
                boredom[row] = 0.95 * boredom[row] + np.maximum(excess, 0) / size
    return total
