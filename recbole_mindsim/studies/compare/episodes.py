"""An A/B test in an environment, whose episodes are independent of each other."""

from typing import Any

import numpy as np
from tqdm import tqdm

from recbole_mindsim.core.workers import Workers
from recbole_mindsim.rl.policy import OpenedPolicy, Policy
from recbole_mindsim.rl.rollout import PlaySettings, group_size, roll_out
from recbole_mindsim.simulator.assumptions import assumptions
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.studies.compare.arms import Arm
from recbole_mindsim.studies.compare.outcomes import (
    TOTALS,
    Outcome,
    compared,
    joined,
    outcome_of,
    segments_of,
)


def in_episodes(
    simulator: Simulator, arms: dict[str, Arm], users: int, settings: PlaySettings, workers: Workers
) -> tuple[dict[str, Any], dict[str, dict[str, np.ndarray]]]:
    """The simulator's part of the summary, and by policy the episodes' own totals."""
    outcomes, readers = _outcomes(simulator, arms, users, settings, workers), {}
    for label, own in outcomes.items():
        segments = dict(list(segments_of(own).items())[1:])
        readers[label] = {"segment": np.array(list(segments))[np.argmax(list(segments.values()), axis=0)]}
        readers[label] |= {name: own[name] for name in ("user", *TOTALS[1:]) if name in own}
    return {"assumed": assumptions(simulator, settings)} | compared(outcomes, simulator), readers


def _outcomes(
    simulator: Simulator, arms: dict[str, Arm], users: int, settings: PlaySettings, workers: Workers
) -> dict[str, Outcome]:
    """A group's seed is the same for all policies. Their exploration draws differ."""
    size, shared = group_size(settings), workers.put(simulator)
    tasks = [(label, number, first) for number, label in enumerate(arms) for first in range(0, users, size)]
    calls = (
        (
            shared,
            settings,
            arms[label].policy,
            arms[label].exploration,
            min(size, users - first),
            first,
            number,
        )
        for label, number, first in tasks
    )
    outcomes: dict[str, Outcome] = {}
    bar = tqdm(tasks, "Comparing", disable=not settings.show_progress, leave=False)
    for (label, _, _), result in zip(bar, workers.map(_group, calls), strict=True):
        outcomes[label] = joined(outcomes[label], result()) if label in outcomes else result()
    return outcomes


def _group(
    simulator: Simulator,
    settings: PlaySettings,
    policy: OpenedPolicy,
    chance: float,
    count: int,
    first: int,
    arm: int,
) -> Outcome:
    env, seeds = settings.make_env(count, simulator), [settings.seed, first]
    seed = int(np.random.SeedSequence(seeds).generate_state(1)[0])
    rollout = roll_out(env, Policy(policy, env, chance, [*seeds, 1 + arm]), seed)
    return outcome_of(rollout, simulator.catalogue.news_vectors)
