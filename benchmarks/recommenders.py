"""These eight recommenders use only what the site gives them. Two of them learn, and two follow popularity.

``candidates`` has a row for each candidate of each request, and ``history`` one for each click of those readers.
docs/forecast.md lists their columns.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from own_recommender import ClickModel


class AtRandom:
    """Shows random articles. A subclass gives a ``preference``, and the noise then only breaks ties."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)

    def score(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        return self.preference(candidates, history) + 1e-6 * self.rng.random(len(candidates))

    def preference(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        """Return a score for each row of ``candidates``, without the noise."""
        return np.zeros(len(candidates))


class Newest(AtRandom):
    """Shows the newest articles that the reader has not been shown. Ages within a step count as equal."""

    AGE_STEP_HOURS = 6

    def preference(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        age_steps = candidates.age_hours.to_numpy() // self.AGE_STEP_HOURS
        return -np.log1p(age_steps) - candidates.times_shown.to_numpy()


class NeverExplores(AtRandom):
    """Shows the articles with the day's best click-through rate. An article that was never shown comes last."""

    PRIOR_CLICKS = 0.01
    PRIOR_SHOWINGS = 15

    def preference(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        rates = self.click_rates(candidates.clicks_24h.to_numpy(), candidates.showings_24h.to_numpy())
        return _discount_repeats(rates, candidates)

    def click_rates(self, clicks: np.ndarray, showings: np.ndarray) -> np.ndarray:
        """Return an estimate of each article's click-through rate."""
        prior_clicks = np.where(showings > 0, self.PRIOR_CLICKS, 0)
        return (clicks + prior_clicks) / (showings + self.PRIOR_SHOWINGS)


class Explores(NeverExplores):
    """Does Thompson sampling on the same counts: it draws each rate from its gamma posterior."""

    PRIOR_CLICKS = 2
    PRIOR_SHOWINGS = 30

    def click_rates(self, clicks: np.ndarray, showings: np.ndarray) -> np.ndarray:
        return self.rng.gamma(clicks + self.PRIOR_CLICKS) / (showings + self.PRIOR_SHOWINGS)


class FavouriteSections(AtRandom):
    """Shows articles from the sections that the reader's history has most often."""

    def preference(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        clicks_by_section = history.groupby(["user", "category"]).size()
        return _discount_repeats(_look_up(clicks_by_section, candidates, missing=0), candidates)


class SpreadSections(FavouriteSections):
    """Prefers the same sections, but each further candidate of a section in a request counts for less."""

    UNREAD_SECTION_SCORE = 0.5

    def preference(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        scores = super().preference(candidates, history) + self.UNREAD_SECTION_SCORE
        earlier_of_section = candidates.groupby(["request", "category"]).cumcount().to_numpy()
        return scores / (1 + earlier_of_section) ** 2


class LearnedSections(AtRandom):
    """Learns each reader's click-through rate in each section, from all events so far."""

    PRIOR_SHOWINGS = 10  # at the overall rate, so that a rate from few events stays near that
    NOISE_SHAPE = 8  # of the gamma noise on the rates, which makes it explore

    def __init__(self) -> None:
        super().__init__()
        self.totals: pd.DataFrame | None = None

    def learn(self, events: pd.DataFrame) -> None:
        """Add ``events`` to the counts of each reader and section, and estimate the rates again."""
        new_totals = events.groupby(["user", "category"]).clicked.agg(clicks="sum", showings="size")
        self.totals = new_totals if self.totals is None else self.totals.add(new_totals, fill_value=0)
        self.overall_rate = self.totals.clicks.sum() / self.totals.showings.sum()
        prior_clicks = self.PRIOR_SHOWINGS * self.overall_rate
        self.rates = (self.totals.clicks + prior_clicks) / (self.totals.showings + self.PRIOR_SHOWINGS)

    def preference(self, candidates: pd.DataFrame, history: pd.DataFrame) -> np.ndarray:
        rates = _look_up(self.rates, candidates, missing=self.overall_rate)
        noise = self.rng.gamma(self.NOISE_SHAPE, size=len(candidates))
        return _discount_repeats(rates * noise, candidates)


def _discount_repeats(scores: np.ndarray, candidates: pd.DataFrame) -> np.ndarray:
    """Divide each candidate's score by one more than the times that its reader has been shown it."""
    return scores / (1 + candidates.times_shown.to_numpy())


def _look_up(values: pd.Series, candidates: pd.DataFrame, missing: float) -> np.ndarray:
    """Return each candidate's entry of ``values``, which is indexed by user and category, or else ``missing``."""
    keys = pd.MultiIndex.from_arrays([candidates.user, candidates.category])
    return values.reindex(keys, fill_value=missing).to_numpy()


RECOMMENDERS = {
    "AtRandom": AtRandom,
    "Newest": Newest,
    "NeverExplores": NeverExplores,
    "Explores": Explores,
    "OwnSections": FavouriteSections,
    "SpreadSections": SpreadSections,
    "LearnedSections": LearnedSections,
    "ClickModel": ClickModel,
}
"""Each class by the label that is printed for it. The first is the baseline."""
