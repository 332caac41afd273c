"""What an A/B test keeps of a policy's episodes, and the figures that it makes of them.

A ``Rollout`` is the record of one episode for each of a batch of users. Its ``steps`` have a row for each slate, and
its other fields one for each episode. A user's *activity* is their visits per hour or, without a model of visits, the
length of their history. A *segment* is all users, or the new, light or heavy ones.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.rl.rollout import Rollout, pair_cosines
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.site.audience import GROUP_COUNT, Audience, Tally, segment_indices
from recbole_mindsim.studies.compare.figures import ReaderColumns, compare_tallies, reader_columns

CURVE_STEPS = 40
"""The curves by step cover this many of an episode's first slates."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """What is kept of a rollout. It is much smaller, so that many can be joined."""

    # For each episode, these are its user, the member of the response ensembles that it drew, the user's activity
    # and history length, and the number of its slates that were unlike any in the log.
    facts: dict[str, np.ndarray]
    totals: dict[str, np.ndarray]  # each episode's clicks, slates and maybe seconds
    curves: dict[str, np.ndarray]  # [episodes, CURVE_STEPS], with NaN after an episode's end
    showings: np.ndarray  # [CURVE_STEPS, articles]: on how many slates each article was
    offers: np.ndarray  # [CURVE_STEPS, articles]: in how many pools each article was

    @classmethod
    def of(cls, rollout: Rollout, news_vectors: np.ndarray) -> Self:
        """Summarise ``rollout``. The ``news_vectors`` [articles, size] say how similar a slate's articles are."""
        # Each array in ``steps`` has a row for each slate. Its "user" is the index of the slate's episode, "slate"
        # and "pool" hold article numbers, and "clicks" marks the positions that were clicked.
        steps = rollout.steps
        slates = steps["slate"]
        first_steps = _FirstSteps(rollout, len(news_vectors))
        by_slate = {"clicks": steps["clicks"].sum(axis=1)}
        if "seconds" in steps:
            by_slate["seconds"] = steps["seconds"]
        curves = {name: first_steps.table(values) for name, values in by_slate.items()}
        by_slate["slates"] = np.ones(len(slates))

        slate_sizes = np.count_nonzero(slates, axis=1)
        pair_counts = slate_sizes * (slate_sizes - 1)
        # ``pair_cosines`` sums the cosines over a slate's ordered pairs. A slate without a pair has no diversity.
        mean_cosines = pair_cosines(news_vectors, slates) / np.where(pair_counts, pair_counts, np.nan)
        curves["diversity"] = first_steps.table(1 - mean_cosines)
        # Coverage is the share of the articles in an episode's pools so far that have reached one of its slates.
        coverage = first_steps.distinct_so_far(slates) / np.maximum(
            first_steps.distinct_so_far(steps["pool"]), 1
        )
        curves["coverage"] = np.where(np.isnan(curves["clicks"]), np.nan, coverage)
        return cls(
            facts={
                "user": rollout.user,
                "response": rollout.response,
                "activity": rollout.activity,
                "history_length": rollout.population.histories.lengths,
                "unfamiliar_slates": rollout.unfamiliar,
            },
            totals={name: np.bincount(steps["user"], values) for name, values in by_slate.items()},
            curves=curves,
            showings=first_steps.article_counts(slates),
            offers=first_steps.article_counts(steps["pool"]),
        )

    def joined(self, other: "Outcome") -> "Outcome":
        """Return the outcome of these episodes and then those of ``other``, which had the same policy."""

        def concatenated(
            first: dict[str, np.ndarray], second: dict[str, np.ndarray]
        ) -> dict[str, np.ndarray]:
            return {name: np.concatenate([first[name], second[name]]) for name in first}

        return Outcome(
            concatenated(self.facts, other.facts),
            concatenated(self.totals, other.totals),
            concatenated(self.curves, other.curves),
            self.showings + other.showings,
            self.offers + other.offers,
        )

    def tally(self, simulator: Simulator) -> Tally:
        """Return the episodes' totals, and their means in each segment of users.

        Several episodes may draw the same user, and so are not independent. They all go into one of the jackknife's
        groups. Seconds get no mean if the simulator has no fitted model of reading times.
        """
        facts = self.facts
        segments = segment_indices(facts["history_length"], facts["activity"])
        # Users are numbered segment by segment, so that the few of a small segment get different groups.
        _, user_indices = np.unique(np.column_stack([segments, facts["user"]]), axis=0, return_inverse=True)
        # The audience holds each episode's user, which of the ``GROUP_COUNT`` groups it is in, its response and its
        # segment.
        audience = Audience(facts["user"], user_indices.ravel() % GROUP_COUNT, facts["response"], segments)
        reported = {
            name: values for name, values in self.totals.items() if name != "seconds" or simulator.reading
        }
        by_segment = {segment: audience.means(reported, segment) for segment in audience.segments}
        return Tally(
            audience,
            self.totals,
            by_segment,
            by_day=[],
            unfamiliar_slates=int(facts["unfamiliar_slates"].sum()),
        )

    def curves_by_step(self, simulator: Simulator) -> dict[str, list[dict[str, float | None]]]:
        """Return each curve's mean at each step, over the episodes that get that far.

        Concentration is the share of a step's showings that go to the top 1% of the articles on offer.
        """
        reached_steps = np.flatnonzero(self.offers.any(axis=1))
        estimates: dict[str, list[Estimate]] = {}
        for name, table in self.curves.items():
            # ``simulator.reading`` is the fitted model of reading times, or None.
            if name == "seconds" and not simulator.reading:
                continue
            estimates[name] = []
            for values in table.T[reached_steps]:
                has_value = np.isfinite(values)
                estimates[name].append(intervals.by_user(values[has_value], self.facts["user"][has_value]))
        estimates["concentration"] = []
        for step in reached_steps:
            top_count = max(1, int(np.count_nonzero(self.offers[step])) // 100)
            showings = np.sort(self.showings[step])
            estimates["concentration"].append(Estimate(showings[-top_count:].sum() / showings.sum()))
        return {name: [estimate.json() for estimate in curve] for name, curve in estimates.items()}


class _FirstSteps:
    """This arranges the first ``CURVE_STEPS`` slates of each episode by step.

    The methods' arguments have a row for every slate of the rollout. ``values`` is [slates], and ``lists`` holds the
    article numbers of the slates or of their pools, as [slates, length] with 0 for padding.
    """

    def __init__(self, rollout: Rollout, article_count: int) -> None:
        # In ``steps``, "step" is a slate's index within its episode, and "user" is the index of that episode.
        self._is_early = rollout.steps["step"] < CURVE_STEPS
        self._episodes = rollout.steps["user"][self._is_early]
        self._steps = rollout.steps["step"][self._is_early]
        self._shape = (len(rollout.user), CURVE_STEPS)
        self._article_count = article_count

    def table(self, values: np.ndarray) -> np.ndarray:
        """Return ``values`` as [episodes, steps], with NaN after an episode's end."""
        table = np.full(self._shape, np.nan, np.float32)
        table[self._episodes, self._steps] = values[self._is_early]
        return table

    def distinct_so_far(self, lists: np.ndarray) -> np.ndarray:
        """Count the distinct articles in each episode's ``lists`` up to each step, as [episodes, steps]."""
        lists = lists[self._is_early]
        rows, positions = lists.nonzero()
        episode_and_article = self._episodes[rows] * self._article_count + lists[rows, positions]
        _, first_occurrences = np.unique(episode_and_article, return_index=True)
        rows = rows[first_occurrences]
        new_articles = np.bincount(
            self._episodes[rows] * CURVE_STEPS + self._steps[rows], minlength=np.prod(self._shape)
        )
        return new_articles.reshape(self._shape).cumsum(axis=1)

    def article_counts(self, lists: np.ndarray) -> np.ndarray:
        """Count in how many of ``lists`` each article is at each step, as [steps, articles]."""
        lists = lists[self._is_early]
        step_and_article = (self._steps[:, None] * self._article_count + lists)[lists > 0]
        counts = np.bincount(step_and_article, minlength=CURVE_STEPS * self._article_count)
        return counts.reshape(CURVE_STEPS, -1).astype(np.int32)


def compare_outcomes(
    outcomes: dict[str, Outcome], simulator: Simulator, main_figure: str = "clicks"
) -> tuple[dict[str, Any], ReaderColumns]:
    """Compare each policy with the first, and return the simulator's summary and each episode's totals.

    The summary is that of ``compare_tallies``, with each policy's curves added under "by_step". ``main_figure`` names
    the figure by which a policy is judged better or worse.
    """
    tallies = {label: outcome.tally(simulator) for label, outcome in outcomes.items()}
    summary = compare_tallies(tallies, simulator, main_figure)
    for label, outcome in outcomes.items():
        summary["policies"][label]["by_step"] = outcome.curves_by_step(simulator)
    return summary, reader_columns(tallies)
