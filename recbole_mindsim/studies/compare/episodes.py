"""An A/B test in an environment, whose episodes are independent of each other. The replications share them out.

An ``Arm`` is one policy of the test with its exploration. An ``Outcome`` is what is kept of its episodes: their
totals, and their curves by step.
"""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from recbole_mindsim.core.workers import Workers
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.rl.rollout import group_size, roll_out
from recbole_mindsim.simulator.assumptions import assumptions
from recbole_mindsim.simulator.reader.replications import Replication, plan_replications
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.studies.compare.arms import Arm, CompareSettings
from recbole_mindsim.studies.compare.figures import Played, unsupported_figures
from recbole_mindsim.studies.compare.outcomes import Outcome, compare_outcomes
from recbole_mindsim.studies.compare.replications import play_all


@dataclass(frozen=True, eq=False)
class _Experiment:
    """All that playing an arm's episodes needs."""

    simulator: Simulator
    settings: CompareSettings
    arms: dict[str, Arm]
    replications: list[Replication]
    episode_counts: list[int]  # for each replication


def in_episodes(
    simulator: Simulator,
    arms: dict[str, Arm],
    episode_count: int,
    settings: CompareSettings,
    workers: Workers,
) -> Played:
    """Play each arm's episodes. Return the simulator's part of the summary, and the episodes' totals."""
    replications = plan_replications(min(settings.replications, episode_count), settings.seed)
    episode_counts = [len(episodes) for episodes in np.array_split(range(episode_count), len(replications))]
    experiment = _Experiment(simulator, settings, arms, replications, episode_counts)
    outcomes = play_all(_play_arm, experiment, arms, len(replications), workers, settings.show_progress)
    # In the other environments, it is their rules and not the log that set the number of slates.
    unsupported = unsupported_figures(simulator, settings) if settings.lasts_for_days else set()
    # ``settings.reward`` is "clicks" or "seconds", and the policies are judged by it.
    played = compare_outcomes(outcomes, replications, simulator, settings.reward, unsupported)
    # "assumed" lists phrases for what the simulator assumes, and its log could not confirm.
    assumed = assumptions(simulator, settings, draws_constants=True)
    logged_length = simulator.usual_list_length(settings.split)
    setup = {
        "assumed": assumed,
        "user_source": settings.user_source or simulator.user_source,
        # This is the length of most of the log's lists, if the slates had another.
        "other_logged_length": None if logged_length == settings.slate_size else logged_length,
    }
    return played._replace(summary=setup | played.summary)


def _play_arm(experiment: _Experiment, label: str, number: int) -> Outcome:
    """Play the episodes of the arm ``label`` in the replication ``number``, and return what is kept of them.

    All arms get the same seeds, so they meet the same users and the same random draws.
    """
    settings = experiment.settings
    arm = experiment.arms[label]
    replication = experiment.replications[number]
    simulator = replace(experiment.simulator, replication=replication)
    episode_count = experiment.episode_counts[number]
    # This many episodes are played at once, so that their record stays small enough.
    batch_size = group_size(settings)
    outcomes = []
    for first_episode in range(0, episode_count, batch_size):
        env = settings.make_env(min(batch_size, episode_count - first_episode), simulator)
        seeds = np.random.SeedSequence([replication.luck_seed, first_episode])
        env_seed, policy_seed = seeds.generate_state(2)
        policy = Policy(arm.policy, env, arm.exploration, seed=int(policy_seed))
        outcomes.append(Outcome.of(roll_out(env, policy, int(env_seed)), simulator.catalogue.news_vectors))
    return reduce(Outcome.joined, outcomes)
