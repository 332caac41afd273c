"""Does what wins in a simulator learned from the synthetic world's log also win in that world?

    python benchmarks/known_truth.py FOLDER [PLOT.png]

The world is played through the same environment: only the readers behind it are swapped for the true ones.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from scipy.stats import kendalltau
from worlds.world import World, WorldSettings, write_world

import recbole_mindsim
from recbole_mindsim import Policy
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.choosers import Chooser, ObservedClicks
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.engine import Outcome
from recbole_mindsim.simulator.minds import no_minds
from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.studies.report import figures

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from ppo import actor, for_agent, learn, make, returns

LOG_USERS = [50, 150, 400, 1200, 4000]
AGENT_AT = 1200
EPISODES = 1000


class TrueReaders:
    """Stands where the click engine does."""

    def __init__(self, world: World, episodes) -> None:
        self.world, self.episodes, self.rng = world, episodes, np.random.default_rng(7)
        self.readers, _ = world.new_readers(len(episodes.records), self.rng)
        self.users = self

    def start(self, rows, population) -> None:
        new, histories = self.world.new_readers(len(rows), self.rng)
        for name, value in vars(new).items():
            getattr(self.readers, name)[rows] = value
        self.episodes.state["history"][rows] = histories.fixed_width(5)

    def scores(self, rows, news):
        return torch.zeros(news.shape)

    def show(self, rows, news, popularity, repeats, list_lengths, luck, **_) -> Outcome:
        shown = Ragged.from_lengths(news[news > 0], np.count_nonzero(news, axis=1))
        times = self.episodes.period.times[self.episodes.records["moment"][rows]]
        clicked = np.zeros(news.shape, bool)
        clicked[news > 0] = self.rng.random(len(shown.values)) < self.world.chances(
            self.readers, rows, shown, times
        )
        self.world.react(self.readers, rows, shown, clicked[news > 0])
        return Outcome(clicked.cumsum(axis=1) * clicked, np.zeros(news.shape), np.zeros(len(rows)))


class Rule(Chooser):
    def __init__(self, view, kind: str) -> None:
        super().__init__(view)
        self.kind, self.memory = kind, ObservedClicks(view.users, 2 if kind == "last two clicks" else 50)

    def slates(self, observation):
        return self.best_unseen(self.interest(observation), observation)

    def interest(self, observation):
        catalogue, pool, read = self.view.catalogue, observation["pool"], self.memory.update(observation)[2]
        if self.kind == "category click rate":
            counts = catalogue.shown_counts, catalogue.click_counts
            shown, clicks = (np.bincount(catalogue.topics, each) for each in counts)
            return (clicks / (shown + 1))[catalogue.topics[pool]]
        if self.kind == "category count":
            return (catalogue.topics[pool][..., None] == catalogue.topics[read][:, None]).sum(axis=2)
        vectors = unit(catalogue.news_vectors)
        cosines = vectors[pool] @ vectors[read].mT
        return cosines.max(axis=2) if self.kind == "nearest click" else cosines.sum(axis=2)


def earnings(env, trained: dict) -> dict[str, np.ndarray]:
    policies = {name: Policy(name, env, seed=0) for name in ("random", "popular", "content")}
    policies["content, exploring"] = Policy("content", env, exploration=0.3, seed=0)
    for kind in ("category click rate", "category count", "nearest click", "last two clicks"):
        policies[kind] = Rule(EnvView(env), kind).slates
    policies |= {name: Policy(run, env) for name, run in trained.items()}
    return {name: returns(env, policy) for name, policy in policies.items()}


def tau(first: dict, second: dict) -> intervals.Estimate:
    rng, a, b = np.random.default_rng(0), np.array(list(first.values())), np.array(list(second.values()))
    draws = [
        kendalltau(*(x[:, rng.integers(EPISODES, size=EPISODES)].mean(axis=1) for x in (a, b)))[0]
        for _ in range(300)
    ]
    return intervals.from_draws(kendalltau(a.mean(axis=1), b.mean(axis=1))[0], draws)


def main(folder: Path) -> None:
    taus = []
    for users in LOG_USERS:
        settings, place = WorldSettings(users=users), folder / str(users)
        write_world(place / "log", settings)
        shared = {"dataset": place / "log", "overwrite": True, "show_progress": False}
        run = recbole_mindsim.train("MINDSim", output=place / "simulator", gan_steps=300, **shared).path
        trained = {name: recbole_mindsim.train(name, output=place / name, **shared) for name in ("FM", "BPR")}
        simulator, world = (make("MINDSim-v0", run, "test", EPISODES) for _ in range(2))
        world.episodes.minds, world.episodes.engine = no_minds(), TrueReaders(World(settings), world.episodes)
        simulated, true = earnings(simulator, trained), earnings(world, trained)
        taus.append(tau(simulated, true))
        print(f"Synthetic log of {users} users: tau {taus[-1]:.2f}", flush=True)
        if users == AGENT_AT:
            agent, _ = learn("MINDSim-v0", run, 1_000_000, 0.0)
            simulated["PPO"], true["PPO"] = (
                returns(for_agent(env), actor(agent)) for env in (simulator, world)
            )
            for name in true:
                cells = (
                    f"{intervals.mean(own[name]):.2f} ({own[name].mean() / own['random'].mean() - 1:+.0%})"
                    for own in (simulated, true)
                )
                print(f"  {name:22}simulator {next(cells)}, world {next(cells)}")
    if len(sys.argv) > 2:
        figure, (axes,) = figures.panels(1, 6, 3.2)
        figures.curves(
            axes,
            LOG_USERS,
            {"synthetic world": taus},
            "users in the log, six impressions each",
            "Kendall's tau",
        )
        axes.set(xscale="log", ylim=(0, 1.02))
        figure.savefig(sys.argv[2], dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
