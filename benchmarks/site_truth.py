"""Does the site forecast what recommenders earn in a synthetic world whose truth is known?

    python benchmarks/site_truth.py RUN WORLD [SEED]

RUN is the simulator that ``visit_truth.py`` (WORLD is ``ours``) or ``sardine_truth.py`` left in its folder. The same
recommenders serve the same readers on the site and, twice, in the world: a week in ours, and a day in SARDINE's.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from recommenders import RECOMMENDERS
from scipy.stats import kendalltau
from visit_truth import WORLD
from worlds.sardine_world import SLATES, SardineReaders
from worlds.visit_world import VisitWorld
from worlds.world import START

import recbole_mindsim as rm
from recbole_mindsim.data.log import DAY, HOUR, Log
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.recommender import Items, logged_events, request_table
from recbole_mindsim.simulator.site_traffic import TICK, SiteTraffic

PLAYS = 2


class OurWorld:
    """The log's own readers, after a few days of random slates. News has the log's numbers."""

    hours, retrain_hours = 7 * 24, 24

    @staticmethod
    def dataset() -> Path:
        return Path(sys.argv[1]).parent / "log"

    def __init__(self, log: Log, begin: float, play: int) -> None:
        self.world, self.rng = VisitWorld(WORLD), np.random.default_rng(play)
        self.lives, histories = self.world.new_lives(
            WORLD.users, START, np.random.default_rng([WORLD.seed, 3])
        )
        self.lives.time += begin - 4 * DAY - START
        list(self.world.play(self.lives, lambda _, __, pools: self.rng.random(pools.shape), begin, self.rng))
        self.lives.ignored[self.lives.ignored > 0] = 0  # the site's readers begin without showings too
        self.due, self.read = self.lives.time, [list(histories[row]) for row in range(WORLD.users)]
        self.ids = np.array([f"U{row + 1}" for row in range(WORLD.users)], object)

    def pools(self, rows: np.ndarray) -> np.ndarray:
        return self.world.news.lists(self.due[rows], np.full(len(rows), 100), self.rng).values.reshape(
            -1, 100
        )

    def show(self, rows: np.ndarray, slates: np.ndarray) -> np.ndarray:
        return self.world.show(self.lives, rows, slates, self.rng).clicked


class SardineWorld:
    """Those who came on the log's last day make that visit again."""

    hours, retrain_hours = 24, 4

    @staticmethod
    def dataset() -> Log:
        return SardineReaders(sys.argv[2], 1200, int(sys.argv[3])).log()

    def __init__(self, log: Log, begin: float, play: int) -> None:
        self.world, self.rng = (
            SardineReaders(sys.argv[2], 1200, int(sys.argv[3])),
            np.random.default_rng(play),
        )
        self.world.rng = self.rng
        self.world.begin()
        self.ids, self.left = np.arange(1200).astype(str).astype(object), np.full(1200, SLATES)
        self.due, self.read = np.full(1200, np.inf), [list(own + 1) for own in self.world.histories]
        users = np.array(log.user_ids.to_pylist(), int)[log.user]
        np.minimum.at(self.due, users[log.time >= begin], log.time[log.time >= begin])

    def pools(self, rows: np.ndarray) -> np.ndarray:
        return np.argsort(self.rng.random((len(rows), len(self.world.vectors))), axis=1)[:, :100] + 1

    def show(self, rows: np.ndarray, slates: np.ndarray) -> np.ndarray:
        self.left[rows] -= 1
        self.due[rows] += np.where(self.left[rows], 60, np.inf)
        return (
            np.array(
                [
                    self.world.readers[row].step(own - 1)[0]["clicks"]
                    for row, own in zip(rows, slates, strict=True)
                ]
            )
            > 0
        )


def served_by(recommender, world, log: Log, begin: float, earlier: pd.DataFrame) -> np.ndarray:
    """Each reader's clicks. The recommender gets what the site would give it, and no clicked news twice."""
    items, traffic, events = Items(log.news), SiteTraffic(log.topics), [earlier]
    rows, numbers = np.flatnonzero(log.time < begin), {name: row for row, name in enumerate(world.ids)}
    for row in rows[np.argsort(log.time[rows], kind="stable")]:
        world.read[numbers[log.user_ids[log.user[row]].as_py()]] += list(log.clicks[row])
    published, clicks = np.full(log.news_count, np.inf), np.zeros(len(world.due))
    np.minimum.at(published, log.candidates.values, log.time.repeat(log.candidates.lengths))
    shown, is_read, requests = (
        *(np.zeros((len(clicks), log.news_count), kind) for kind in (np.uint8, bool)),
        0,
    )
    for tick in range(world.hours * HOUR // TICK):
        if tick * TICK % (world.retrain_hours * HOUR) == 0 and hasattr(recommender, "learn") and events:
            recommender.learn(pd.concat(events, ignore_index=True))
            events = []
        counts = np.concatenate([traffic.counts(seconds)[:2] for seconds in (HOUR, DAY)]).T
        done = [np.zeros((2, 0, 10), int)]
        while len(rows := np.flatnonzero(world.due < begin + (tick + 1) * TICK)):
            pools, times, own = world.pools(rows), world.due[rows], rows[:, None]
            key, ages = (
                {"request": requests + np.arange(len(rows))},
                np.maximum(times[:, None] - published[pools], 0) / HOUR,
            )
            candidates = request_table(
                key,
                world.ids[rows],
                times,
                100,
                items.columns(pools.ravel()),
                ages,
                counts[pools],
                shown[own, pools],
            )
            read = [world.read[row][-50:] for row in rows]
            history = pd.DataFrame(
                {"user": world.ids[rows].repeat(list(map(len, read)))}
                | items.columns(np.concatenate(read).astype(int))
            )
            scores = np.asarray(recommender.score(candidates, history)).reshape(pools.shape)
            best = np.argsort(np.where(is_read[own, pools], np.inf, -scores), axis=1)[:, :10]
            slates, requests = np.take_along_axis(pools, best, axis=1), requests + len(rows)
            clicked = world.show(rows, slates)
            shown[own, slates] += 1
            is_read[own, slates], clicks[rows] = clicked, clicks[rows] + clicked.sum(axis=1)
            for row, slate, some in zip(rows, slates, clicked, strict=True):
                world.read[row] += list(slate[some])
            done.append(np.array([slates, clicked]))
            if hasattr(recommender, "learn"):
                events.append(
                    candidates.take((best + 100 * np.arange(len(rows))[:, None]).ravel()).assign(
                        clicked=clicked.ravel() * 1
                    )
                )
        traffic.add_tick(*np.concatenate(done, axis=1))
    return clicks


def main(run: Path, kind: type) -> None:
    dataset = kind.dataset()
    split = rm.load(run).own_split(dataset)
    log, begin = split.log, split.log.time[split.rows("test")].min()
    earlier, true = logged_events(log, begin), {}
    with tempfile.TemporaryDirectory() as folder:
        forecast = rm.compare(
            run,
            RECOMMENDERS,
            output=folder,
            dataset=dataset,
            days=kind.hours / 24,
            retrain_hours=kind.retrain_hours,
            show_progress=False,
        )
    table = forecast.table.query("figure == 'clicks' and segment == 'all'").set_index("policy")
    for name, recommender in RECOMMENDERS.items():
        true[name] = sum(
            served_by(recommender(), kind(log, begin, play), log, begin, earlier) for play in range(PLAYS)
        )
    gains = {name: intervals.ratio(own - true["AtRandom"], true["AtRandom"]) for name, own in true.items()}
    for name, own in list(gains.items())[1:]:
        claimed = intervals.Estimate(*table.loc[name, ["gain", "gain_low", "gain_high"]])
        print(f"  {name:16}site {claimed:+.0%}, world {own:+.0%}")
    readers = forecast.readers.pivot(index="reader", columns="policy", values="clicks")[list(true)].to_numpy()
    tables, rng = (readers, np.transpose(list(true.values()))), np.random.default_rng(0)
    draws = [kendalltau(*(rng.choice(own, len(own)).sum(axis=0) for own in tables))[0] for _ in range(300)]
    covered = sum(
        table.gain_low[name] <= own.value <= table.gain_high[name] for name, own in list(gains.items())[1:]
    )
    tau = intervals.from_draws(kendalltau(*(own.sum(axis=0) for own in tables))[0], draws)
    print(f"tau {tau:.2f}; {covered} of {len(gains) - 1} covered (synthetic data)")
    pairs = {"site": readers[:, [3, 2]].T, "world": (true["Explores"], true["NeverExplores"])}
    print(
        "Exploring gains",
        *(f"{intervals.ratio(one - other, other):+.0%} ({name})" for name, (one, other) in pairs.items()),
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), OurWorld if sys.argv[2] == "ours" else SardineWorld)
