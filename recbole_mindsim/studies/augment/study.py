"""Trains models on a few real users, with simulated users and with their controls, and compares them."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from recbole_mindsim.core.settings import Settings
from recbole_mindsim.core.workers import Workers
from recbole_mindsim.data.sources import fingerprint
from recbole_mindsim.data.splits import Split, sample_training_users
from recbole_mindsim.model.evaluator.intervals import over_seeds_and_users
from recbole_mindsim.runs.folder import RunFolder
from recbole_mindsim.studies.augment.added_users import AddedUsers
from recbole_mindsim.studies.augment.report import KINDS, WHOLE
from recbole_mindsim.studies.entries import Entry
from recbole_mindsim.studies.grid import Grid, Job, per_impression, run_folder
from recbole_mindsim.studies.train import simulator_for

METRIC = "ndcg@10"
Runs = dict[str, dict[str, list[RunFolder]]]
"""By model and by kind of data, a run for each seed."""


@dataclass(frozen=True)
class AugmentationStudy:
    whole: Split
    real_users: int | None
    simulated_users: int
    curve: list[int]  # other numbers of simulated users
    settings: Settings  # the simulator's
    seeds: list[int]

    def sample(self, seed: int) -> Split:
        return sample_training_users(self.whole, self.real_users, np.random.default_rng([seed, 0]))

    def train_simulators(self, workers: Workers) -> None:
        """One for each seed, side by side, into the cache."""
        if self.simulated_users and not self.settings.simulator:
            calls = ((self.sample(seed), workers.settings(self._settings_with(seed))) for seed in self.seeds)
            for trained in workers.map(simulator_for, calls):
                trained()

    def train_models(self, entries: list[Entry], grid: Grid, output: Path) -> tuple[Runs, Split]:
        """The runs of the models that never failed, and the first seed's augmented data."""
        runs: Runs = {entry.label: {} for entry in entries}
        for number, seed in enumerate(self.seeds, 1):
            logging.getLogger(__name__).info("Seed %d of %d", number, len(self.seeds))
            splits = self._kinds(seed)
            if number == 1:
                example = splits["augmented"]
            cells = [(entry, kind) for entry in entries for kind in splits]
            jobs = [
                Job(entry, seed, splits[kind], run_folder(output, f"{entry.label}-{kind}", seed))
                for entry, kind in cells
            ]
            for (entry, kind), run in zip(cells, grid.run(jobs), strict=True):
                if run is None:
                    runs.pop(entry.label, None)
                elif entry.label in runs:
                    runs[entry.label].setdefault(kind, []).append(run)
        return runs, example

    def summary(self, runs: Runs) -> dict[str, Any]:
        first, whole = next(iter(runs.values()))["original"][0].result, self.whole
        return {
            "format": 1,
            **{key: first[key] for key in ("dataset", "protocol", "earlier_clicks")},
            "real_users": first["split"]["train"]["users"],
            "simulated_users": self.simulated_users,
            "simulator": self.settings.simulator and str(self.settings.simulator),
            "curve": self.curve,
            "seeds": self.seeds,
            "metric": METRIC,
            "impressions": int(whole.log.rankable[whole.rows("test")].sum()),
            "models": {
                label: _compare(kinds, whole, self.settings.metric_names) for label, kinds in runs.items()
            },
        }

    def _settings_with(self, seed: int) -> Settings:
        return self.settings.model_copy(update={"seed": seed})

    def _kinds(self, seed: int) -> dict[str, Split]:
        sample, settings, rng = self.sample(seed), self._settings_with(seed), np.random.default_rng([seed, 1])
        splits = dict.fromkeys(KINDS, sample)

        def simulated(count: int) -> AddedUsers:
            return AddedUsers.simulated(sample, simulator_for(sample, settings), count, settings)

        splits |= {f"augmented_{count}": simulated(count).added_to(sample) for count in self.curve}
        if self.simulated_users:
            added = simulated(self.simulated_users)
            splits["augmented"] = added.added_to(sample)
            splits["resampled"] = AddedUsers.resampled(sample, self.simulated_users, rng).added_to(sample)
            splits["random_clicks"] = added.clicking_at_random(rng).added_to(sample)
        # A simulator that saw all of this log has to be held against training on all of it.
        seen = settings.simulator and RunFolder.open(settings.simulator).result["dataset"]["fingerprint"]
        return splits | (
            {WHOLE: self.whole} if self.real_users and seen == fingerprint(self.whole.log) else {}
        )


def _compare(runs: dict[str, list[RunFolder]], split: Split, names: list[str]) -> dict[str, Any]:
    test = split.rows("test")
    users = split.log.user[test[split.log.rankable[test]]]
    values = {kind: per_impression(own, split, [METRIC])[METRIC] for kind, own in runs.items()}

    def difference(kind: str, other: str) -> dict[str, Any]:
        return over_seeds_and_users(values[kind] - values[other], users)[0].json()

    over = {
        kind: difference("augmented", kind) for kind in (*KINDS, WHOLE) if kind in runs.keys() - {"augmented"}
    }
    helps = all((over[kind]["low"] or 0) > 0 for kind in ("original", "resampled"))
    return {
        "verdict": "helps" if helps else "hurts" if (over["original"]["high"] or 0) < 0 else "cannot tell",
        "augmented_over": over,
        "weights": {kind: [run.result.get("simulated_weight") for run in own] for kind, own in runs.items()},
        "projections": {
            kind: [run.result.get("simulated_projection") for run in own] for kind, own in runs.items()
        },
        "over_original": {kind: difference(kind, "original") for kind in runs},
        **{
            part: {
                kind: {name: float(np.mean([run.result[part][name] for run in own])) for name in names}
                for kind, own in runs.items()
            }
            for part in ("valid", "test")
        },
    }
