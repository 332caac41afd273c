"""This module trains models on a sample of real users, with and without added users, and compares them.

Each version of the training data is a *data variant*. "original" is the sample alone. "augmented" adds simulated
users, whom validation weighs by default. Two controls add as many other users in the same way: "resampled" draws real
users again, and "random_clicks" gives the simulated users random clicks and histories. "pooled" is the paper's method,
which samples the simulated clicks and trains on all users at once. Its control is "pooled_resampled". All variants have
the same validation and test impressions.

``DATA_VARIANTS`` names those six, and ``WHOLE_LOG`` a further one with all training users. An ``Entry`` is a model
with its label and settings. An impression is *rankable* if it has both a click and a non-click.
"""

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
from recbole_mindsim.studies.augment.report import (
    DATA_VARIANTS,
    NOT_USED,
    POOLED,
    POOLED_RESAMPLED,
    WHOLE_LOG,
)
from recbole_mindsim.studies.entries import Entry
from recbole_mindsim.studies.grid import Grid, Job, metrics_per_impression, run_folder
from recbole_mindsim.studies.train import simulator_for

METRIC = "ndcg@10"
_BASELINES = ("original", "resampled", "random_clicks", WHOLE_LOG)
RunsByModel = dict[str, dict[str, list[RunFolder]]]
"""It maps a model's label and then a data variant to the runs, one for each seed."""


@dataclass(frozen=True)
class AugmentationStudy:
    """The study trains each model on each data variant with each seed. Every seed samples its own real users."""

    whole_split: Split  # the log with all its training users
    real_users: int | None  # how many training users a sample keeps; None keeps all
    simulated_users: int
    curve: list[int]  # other numbers of simulated users, for the plot
    settings: Settings  # the simulator's
    seeds: list[int]

    def sample_real_users(self, seed: int) -> Split:
        """Return the split with only the training users that ``seed`` draws. The held-out parts stay whole."""
        # The 0 keeps this random stream apart from that of the controls in ``_data_variants``.
        return sample_training_users(self.whole_split, self.real_users, np.random.default_rng([seed, 0]))

    def train_simulators(self, workers: Workers) -> None:
        """Train a simulator on each seed's sample, unless the user named one or no users are to be added.

        The workers train them side by side into the cache, where later calls of ``simulator_for`` find them.
        """
        if not self.simulated_users or self.settings.simulator:
            return
        # ``workers.settings`` gives a worker this process's cache folder, and turns its progress bars off.
        calls = (
            (self.sample_real_users(seed), workers.settings(self._settings_with(seed))) for seed in self.seeds
        )
        for wait_for_result in workers.map(simulator_for, calls):
            wait_for_result()

    def train_models(self, entries: list[Entry], grid: Grid, output: Path) -> tuple[RunsByModel, Split]:
        """Train each model on each data variant with each seed.

        Returns:
            The runs of the models that never failed, and the first seed's augmented data.
        """
        runs: RunsByModel = {entry.label: {} for entry in entries}
        for number, seed in enumerate(self.seeds, start=1):
            logging.getLogger(__name__).info("Seed %d of %d", number, len(self.seeds))
            splits = self._data_variants(seed)
            if number == 1:
                first_augmented_split = splits["augmented"]
            combinations = [(entry, variant) for entry in entries for variant in splits]
            jobs = []
            for entry, variant in combinations:
                is_pooled = variant in (POOLED, POOLED_RESAMPLED)
                trained = entry.with_settings({"augmentation": "pooled"}) if is_pooled else entry
                folder = run_folder(output, f"{entry.label}-{variant}", seed)
                jobs.append(Job(trained, seed, splits[variant], folder))
            for (entry, variant), run in zip(combinations, grid.run(jobs), strict=True):
                if run is None:  # The run failed, and a paired comparison needs all of a model's runs.
                    runs.pop(entry.label, None)
                elif entry.label in runs:
                    runs[entry.label].setdefault(variant, []).append(run)
        return runs, first_augmented_split

    def summary(self, runs: RunsByModel) -> dict[str, Any]:
        """Return the content of ``augment.json``, without the failures: the study's set-up and each model's results."""
        first_model_runs = next(iter(runs.values()))
        first_result = first_model_runs["original"][0].result
        split = self.whole_split
        return {
            "format": 1,
            # "protocol" is the rule by which the log was split, and "earlier_clicks" is whether the models saw the
            # earlier labels of the days that they scored.
            **{key: first_result[key] for key in ("dataset", "protocol", "earlier_clicks")},
            "real_users": first_result["split"]["train"]["users"],
            "simulated_users": self.simulated_users,
            "simulator": str(self.settings.simulator) if self.settings.simulator else None,
            "curve": self.curve,
            "seeds": self.seeds,
            "metric": METRIC,
            "impressions": int(split.log.rankable[split.rows("test")].sum()),
            "models": {
                label: _compare_variants(runs_by_variant, split, self.settings.metric_names)
                for label, runs_by_variant in runs.items()
            },
        }

    def _settings_with(self, seed: int) -> Settings:
        """Return the simulator's settings with ``seed`` in place of their own."""
        return self.settings.model_copy(update={"seed": seed})

    def _data_variants(self, seed: int) -> dict[str, Split]:
        """Return each data variant of ``seed`` under its name.

        Each point of the curve is a variant too, such as "augmented_500". With no simulated users to add, the
        six main variants are all the plain sample.
        """
        sample = self.sample_real_users(seed)
        settings = self._settings_with(seed)
        rng = np.random.default_rng([seed, 1])  # The 1 keeps this stream apart from the sample's.

        def simulate_users(count: int, click_rule: str | None = settings.simulated_clicks) -> AddedUsers:
            with_rule = settings.model_copy(update={"simulated_clicks": click_rule})
            return AddedUsers.simulated(sample, simulator_for(sample, settings), count, with_rule)

        splits = dict.fromkeys(DATA_VARIANTS, sample)
        for count in self.curve:
            splits[f"augmented_{count}"] = simulate_users(count).added_to(sample)
        if self.simulated_users:
            simulated = simulate_users(self.simulated_users)
            splits["augmented"] = simulated.added_to(sample)
            splits[POOLED] = simulate_users(self.simulated_users, "sampled").added_to(sample)
            splits["resampled"] = AddedUsers.resampled(sample, self.simulated_users, rng).added_to(sample)
            splits[POOLED_RESAMPLED] = splits["resampled"]
            splits["random_clicks"] = simulated.clicking_at_random(rng).added_to(sample)
        if settings.simulator:
            # A simulator that saw all of this log has to be compared with training on all of it.
            simulator_fingerprint = RunFolder.open(settings.simulator).result["dataset"]["fingerprint"]
            if self.real_users and simulator_fingerprint == fingerprint(self.whole_split.log):
                splits[WHOLE_LOG] = self.whole_split
        return splits


def _compare_variants(
    runs_by_variant: dict[str, list[RunFolder]], split: Split, metric_names: list[str]
) -> dict[str, Any]:
    """Return one model's part of the summary: its verdict, its gains in ``METRIC``, and its mean metrics.

    "augmented_over" and "pooled_over" hold each method's gain over the original data and over its own controls.
    "over_original" holds the gain of each variant over the original data. For each variant and seed, "weights" holds
    the weight that validation gave the added users, and "projections" whether the projection from text to article
    vectors was fitted on them too. Both are None where a run recorded no such choice.
    """
    test_rows = split.rows("test")
    test_users = split.log.user[test_rows[split.log.rankable[test_rows]]]
    # Each variant's values are [seeds, test impressions that can be ranked].
    metric_values = {
        variant: metrics_per_impression(runs, split, [METRIC])[METRIC]
        for variant, runs in runs_by_variant.items()
    }

    def gain(variant: str, baseline: str) -> dict[str, Any]:
        """Return the mean difference, paired by seed and impression, with its 95% interval."""
        estimate, _ = over_seeds_and_users(metric_values[variant] - metric_values[baseline], test_users)
        return estimate.json()

    def by_seed(key: str) -> dict[str, list[Any]]:
        """Return, for each variant, what each seed's run recorded under ``key``."""
        return {variant: [run.result.get(key) for run in runs] for variant, runs in runs_by_variant.items()}

    baselines = [baseline for baseline in _BASELINES if baseline in runs_by_variant]
    augmented_over = {baseline: gain("augmented", baseline) for baseline in baselines}
    pooled_over = {"original": gain(POOLED, "original"), "resampled": gain(POOLED, POOLED_RESAMPLED)}
    weights = by_seed("simulated_weight")
    projections = by_seed("simulated_projection")
    is_unused = all(weight == 0 for weight in weights["augmented"]) and not any(projections["augmented"])
    return {
        "verdict": NOT_USED if is_unused else _verdict(augmented_over),
        "augmented_over": augmented_over,
        "pooled_verdict": _verdict(pooled_over),
        "pooled_over": pooled_over,
        "weights": weights,
        "projections": projections,
        "over_original": {variant: gain(variant, "original") for variant in runs_by_variant},
        "valid": _mean_metrics(runs_by_variant, "valid", metric_names),
        "test": _mean_metrics(runs_by_variant, "test", metric_names),
    }


def _verdict(gains: dict[str, dict[str, Any]]) -> str:
    """Say whether simulated users help, from the intervals of a method's ``gains`` over each baseline.

    They help if the intervals against the original and the resampled data both lie above zero, and hurt if the one
    against the original data lies below zero. An end that could not be computed is None, and decides nothing.
    """
    if all((gains[baseline]["low"] or 0) > 0 for baseline in ("original", "resampled")):
        return "helps"
    if (gains["original"]["high"] or 0) < 0:
        return "hurts"
    return "cannot tell"


def _mean_metrics(
    runs_by_variant: dict[str, list[RunFolder]], part: str, metric_names: list[str]
) -> dict[str, dict[str, float]]:
    """Return, for each variant, each metric's mean over the seeds on ``part``, which is "valid" or "test"."""
    means = {}
    for variant, runs in runs_by_variant.items():
        metrics_by_seed = [run.result[part] for run in runs]
        means[variant] = {
            name: float(np.mean([metrics[name] for metrics in metrics_by_seed])) for name in metric_names
        }
    return means
