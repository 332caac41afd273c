"""An A/B test in an environment, whose episodes are independent of each other.

An ``Arm`` is one policy of the test with its exploration. An ``Outcome`` is what is kept of its episodes: their
totals, and their curves by step.
"""

from typing import Any

import numpy as np
from tqdm import tqdm

from recbole_mindsim.core.workers import Workers
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.rl.rollout import PlaySettings, group_size, roll_out
from recbole_mindsim.simulator.assumptions import assumptions
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.studies.compare.arms import Arm
from recbole_mindsim.studies.compare.figures import ReaderColumns
from recbole_mindsim.studies.compare.outcomes import Outcome, compare_outcomes


def in_episodes(
    simulator: Simulator, arms: dict[str, Arm], episode_count: int, settings: PlaySettings, workers: Workers
) -> tuple[dict[str, Any], ReaderColumns]:
    """Play each arm's episodes in batches. Return the simulator's part of the summary, and the episodes' totals."""
    # This many episodes are played at once, so that their record stays small enough.
    batch_size = group_size(settings)
    shared_simulator = workers.put(simulator)
    labels = []
    calls = []
    for arm_number, (label, arm) in enumerate(arms.items()):
        for first_episode in range(0, episode_count, batch_size):
            episodes = range(first_episode, min(first_episode + batch_size, episode_count))
            labels.append(label)
            calls.append((shared_simulator, settings, arm, arm_number, episodes))

    outcomes: dict[str, Outcome] = {}
    progress = tqdm(labels, "Comparing", disable=not settings.show_progress, leave=False)
    for label, get_result in zip(progress, workers.map(_play_batch, calls), strict=True):
        outcome = get_result()
        outcomes[label] = outcomes[label].joined(outcome) if label in outcomes else outcome
    # ``settings.reward`` is "clicks" or "seconds", and the policies are judged by it.
    summary, totals = compare_outcomes(outcomes, simulator, settings.reward)
    # "assumed" lists phrases for what the simulator assumes, and its log could not confirm.
    return {"assumed": assumptions(simulator, settings)} | summary, totals


def _play_batch(
    simulator: Simulator, settings: PlaySettings, arm: Arm, arm_number: int, episodes: range
) -> Outcome:
    """Play the arm's episodes that have the numbers ``episodes``, and return what is kept of them.

    The environment's seed is the same for all arms, so they meet the same users and random draws. The seed of the
    policy's exploration also depends on ``arm_number``.
    """
    env = settings.make_env(len(episodes), simulator)
    batch_seeds = [settings.seed, episodes.start]
    env_seed = int(np.random.SeedSequence(batch_seeds).generate_state(1)[0])
    policy = Policy(arm.policy, env, arm.exploration, seed=[*batch_seeds, 1 + arm_number])
    return Outcome.of(roll_out(env, policy, env_seed), simulator.catalogue.news_vectors)
