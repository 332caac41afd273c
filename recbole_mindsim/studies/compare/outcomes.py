"""What an A/B test keeps of a policy's episodes, and the figures that it makes of them.

A ``Rollout`` is the record of one episode for each of a batch of users. Its ``steps`` have a row for each slate, and
its other fields one for each episode. A user's *activity* is their visits per hour or, without a model of visits, the
length of their history. A *segment* is all users, or the new, light or heavy ones.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.rl.rollout import Rollout, pair_cosines
from recbole_mindsim.simulator.reader.replications import Replication
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.site.audience import COMPARED_SLATES, Audience, Tally, segment_indices
from recbole_mindsim.studies.compare.figures import Played, Tallies, reader_columns

CURVE_STEPS = 40
"""The curves by step cover this many of an episode's first slates."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """What is kept of a rollout. It is much smaller, so that many can be joined."""

    # For each episode, these are its user, the user's activity and history length, the number of its slates that were
    # unlike any in the log, and its first slates.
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
                "activity": rollout.activity,
                "history_length": rollout.population.histories.lengths,
                "unfamiliar_slates": rollout.unfamiliar,
                "first_slates": first_steps.first_slates(slates),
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

    def tallies(self, audience: Audience, episode_counts: list[int], simulator: Simulator) -> list[Tally]:
        """Return a tally for each replication. Their episodes follow each other, in these ``episode_counts``.

        A replication may have few episodes of a segment, or none. So its figure there is the overall mean, plus its own
        episodes' share of the deviations from that. Seconds get no figure without a fitted model of reading times.
        """
        replication_count = len(episode_counts)
        names = [name for name in self.totals if name != "seconds" or simulator.reading]
        replication_of_episode = np.repeat(np.arange(replication_count), episode_counts)
        figures: dict[str, dict[str, np.ndarray]] = {segment: {} for segment in audience.segments}
        for segment, in_segment in audience.segments.items():
            for name in names:
                values = self.totals[name][in_segment]
                deviations = np.bincount(
                    replication_of_episode[in_segment], values - values.mean(), replication_count
                )
                figures[segment][name] = values.mean() + deviations * replication_count / len(values)
        tallies = []
        for number in range(replication_count):
            episodes = replication_of_episode == number
            tally = Tally(
                reader_totals={name: values[episodes] for name, values in self.totals.items()},
                by_segment={
                    segment: {name: figures[segment][name][number] for name in names} for segment in figures
                },
                by_day=[],
                unfamiliar_slates=int(self.facts["unfamiliar_slates"][episodes].sum()),
                first_slates=self.facts["first_slates"][episodes],
            )
            tallies.append(tally)
        return tallies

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

    def first_slates(self, slates: np.ndarray) -> np.ndarray:
        """Return each episode's first ``slates`` as [episodes, COMPARED_SLATES, positions], with 0 after its end."""
        table = np.zeros((self._shape[0], COMPARED_SLATES, slates.shape[1]), np.int32)
        is_compared = self._steps < COMPARED_SLATES
        table[self._episodes[is_compared], self._steps[is_compared]] = slates[self._is_early][is_compared]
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
    outcomes: dict[str, list[Outcome]],
    replications: list[Replication],
    simulator: Simulator,
    main_figure: str = "clicks",
    unsupported: Collection[str] = (),
) -> Played:
    """Compare each policy with the first, and return the simulator's summary and each episode's totals.

    Each policy has an outcome for each of ``replications``. The summary is that of ``Tallies``, with each
    policy's curves added under "by_step". ``main_figure`` and ``unsupported`` are passed on to it.
    """
    joined = {label: reduce(Outcome.joined, parts) for label, parts in outcomes.items()}
    episode_counts = [len(part.facts["user"]) for part in next(iter(outcomes.values()))]
    facts = next(iter(joined.values())).facts  # all policies met the same users
    audience = Audience(facts["user"], segment_indices(facts["history_length"], facts["activity"]))
    tallies = {
        label: outcome.tallies(audience, episode_counts, simulator) for label, outcome in joined.items()
    }
    all_tallies = Tallies(tallies, replications, audience, simulator, main_figure, unsupported)
    summary = all_tallies.summary()
    for label, outcome in joined.items():
        summary["policies"][label]["by_step"] = outcome.curves_by_step(simulator)
    readers = reader_columns(audience, {label: outcome.totals for label, outcome in joined.items()})
    return Played(summary, readers, all_tallies)
