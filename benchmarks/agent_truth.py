"""Does what an agent learns about the long term in a simulator hold in the world that made its log?

    python benchmarks/visit_truth.py FOLDER && python benchmarks/agent_truth.py FOLDER [AGENT DISCOUNT STEPS]

The agent is trained in that simulator with and without a discount, on three seeds. Both then play the world's last
week.
"""

import itertools
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from visit_truth import WORLD
from worlds.visit_world import VisitWorld
from worlds.world import START

import recbole_mindsim as rm
from recbole_mindsim.data.log import DAY
from recbole_mindsim.features.traffic import Traffic
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.agent import AgentChooser
from recbole_mindsim.rl.rollout import episode_returns
from recbole_mindsim.rl.view import EnvView

USERS, BEGIN, END = 3000, START + 22 * DAY, START + 29 * DAY
SEEDS = (0, 1, 2)


class WorldView:
    """What an agent asks of an environment, answered for the world's readers. Popularity is the log's."""

    users = USERS

    def __init__(self, view: EnvView, traffic: Traffic, lives) -> None:
        self.catalogue, self.reading_lengths, self.options = (
            view.catalogue,
            view.reading_lengths,
            view.options,
        )
        self.traffic, self.lives = traffic, lives
        self.rows, self.offered = np.arange(USERS), np.ones((USERS, 100), np.int32)

    def observed(self, key: str) -> np.ndarray:
        return {"pool": self.offered}[key]

    def clocks(self) -> tuple[np.ndarray, np.ndarray]:
        return self.lives.time, np.maximum(END - self.lives.time, 0) / (END - BEGIN)

    def signals(self) -> np.ndarray:
        own = self.traffic.appeal_signals(self.offered[self.rows], self.lives.time[self.rows])
        signals = np.zeros((USERS, *own.shape[1:]), np.float32)
        signals[self.rows] = own
        return signals


def in_world(folder: Path, simulated: EnvView, traffic: Traffic) -> np.ndarray:
    """The week's clicks of each reader who comes at all."""
    world, rng = VisitWorld(WORLD), np.random.default_rng(0)
    lives, histories = world.new_lives(USERS, BEGIN, rng)
    view, totals, comes = WorldView(simulated, traffic, lives), np.zeros(USERS), lives.time < END
    act = AgentChooser(folder, view).slates
    slates, clicks = np.zeros((2, USERS, 10), np.int32)

    def policy(lives, rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
        view.rows, view.offered[rows] = rows, pools
        shown = np.take_along_axis(lives.ignored, view.offered, axis=1).astype(np.int32)
        seen = {
            "pool": view.offered,
            "shown": np.where(shown < 0, 255, shown),
            "slate": slates,
            "clicks": clicks,
        }
        scores = np.zeros(pools.shape)
        np.put_along_axis(
            scores, act(seen | {"history": histories.fixed_width(5)})[rows], np.arange(10, 0, -1), axis=1
        )
        return scores

    for step in world.play(lives, policy, END, rng):
        slates[step.rows], clicks[step.rows] = step.slates, step.clicked
        totals[step.rows] += step.clicked.sum(axis=1)
    return totals[comes]


def main(folder: Path, agent: str = "slateq", discount: str = "1", steps: str = "500000") -> None:
    run, name = folder / "simulator", "MINDSimVisits-v0"
    env = gym.make_vec(name, USERS, simulator=run, split="test", user_source="log")
    traffic, found = Traffic(rm.load(run).own_split().log), {}
    for own, seed in itertools.product(("0", discount), SEEDS):
        if not (path := folder / f"{agent}-{own}-{steps}-{seed}").exists():
            rm.agent(run, agent, name, path, discount=own, steps=steps, seed=seed, show_progress=False)
        found.setdefault(("simulator", own), []).append(episode_returns(env, rm.Policy(path, env), 0))
        found.setdefault(("world", own), []).append(in_world(path, EnvView(env), traffic))
    for place in ("simulator", "world"):
        greedy, patient = (np.array(found[place, own]) for own in ("0", discount))
        gain = intervals.over_seeds_and_users((patient - greedy) / greedy.mean(), np.arange(greedy.shape[1]))[
            0
        ]
        print(
            f"In the {place}, clicks a week by seed:",
            *(own.mean(axis=1).round(2) for own in (greedy, patient)),
        )
        print(f"  the discount gains {gain:+.1%}, over seeds and users")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
