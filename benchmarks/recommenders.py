"""Eight recommenders that use only what the site gives them. Two learn, and two follow popularity."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from own_recommender import ClickModel


class AtRandom:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def score(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        return self.liking(candidates, history) + 1e-6 * self.rng.random(len(candidates))

    def liking(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        return np.zeros(len(candidates))


class Newest(AtRandom):
    def liking(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        return -np.log1p(candidates.age_hours.to_numpy() // 6) - candidates.times_shown.to_numpy()


class NeverExplores(AtRandom):
    """The day's click rate, where news that was never shown has none."""

    def liking(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        return self.rates(candidates.clicks_24h.to_numpy(), candidates.showings_24h.to_numpy()) / (
            1 + candidates.times_shown.to_numpy()
        )

    def rates(self, clicks: np.ndarray, showings: np.ndarray) -> np.ndarray:
        return (clicks + 0.01 * (showings > 0)) / (showings + 15)


class Explores(NeverExplores):
    """Thompson sampling on the same counts."""

    def rates(self, clicks: np.ndarray, showings: np.ndarray) -> np.ndarray:
        return self.rng.gamma(clicks + 2) / (showings + 30)


class OwnSections(AtRandom):
    def liking(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        return _looked_up(history.groupby(["user", "category"]).size(), candidates, 0) / (
            1 + candidates.times_shown.to_numpy()
        )


class SpreadSections(OwnSections):
    """Each further news of a section counts for less."""

    def liking(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        return (super().liking(candidates, history) + 0.5) / (
            1 + candidates.groupby(["request", "category"]).cumcount().to_numpy()
        ) ** 2


class LearnedSections(AtRandom):
    """Each reader's click rate in each section, from all events so far."""

    totals = None

    def learn(self, events: pd.DataFrame) -> None:
        new = events.groupby(["user", "category"]).clicked.agg(["sum", "size"])
        self.totals = new if self.totals is None else self.totals.add(new, fill_value=0)
        self.usual = self.totals["sum"].sum() / self.totals["size"].sum()
        self.rates = (self.totals["sum"] + 10 * self.usual) / (self.totals["size"] + 10)

    def liking(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        return (
            _looked_up(self.rates, candidates, self.usual)
            * self.rng.gamma(8, size=len(candidates))
            / (1 + candidates.times_shown.to_numpy())
        )


def _looked_up(by_pair: pd.Series, candidates: pd.DataFrame, missing: float) -> np.ndarray:
    return by_pair.reindex(
        pd.MultiIndex.from_arrays([candidates.user, candidates.category]), fill_value=missing
    ).to_numpy()


RECOMMENDERS = {
    own.__name__: own
    for own in (
        AtRandom,
        Newest,
        NeverExplores,
        Explores,
        OwnSections,
        SpreadSections,
        LearnedSections,
        ClickModel,
    )
}
