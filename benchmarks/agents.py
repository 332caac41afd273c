"""Play all learners and fixed policies on one simulator's test days, and see how much of each gain is left in another.

    python benchmarks/agents.py FOLDER RUN [OTHER_RUN] [--env=ID] [--steps=N] [--users=N] [--key=value ...]

Agents are trained in RUN with three seeds, and kept in FOLDER. Further flags are arguments of the environment.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
from command_line import make_parser

import recbole_mindsim as rm
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.agent import LEARNERS
from recbole_mindsim.rl.rollout import episode_returns

FIXED_POLICIES = ("random", "popular", "content", "oracle")

Policies = dict[str, list[str] | list[Path]]
"""For each label and each seed, the name of a fixed policy or the folder of an agent."""


@dataclass(frozen=True)
class Results:
    """What the policies earned in one simulator. Each seed has different users and different random draws."""

    returns: dict[str, np.ndarray]  # for each policy's label, [seeds, episodes]
    users: np.ndarray  # [seeds, episodes]: the logged user who played

    def gain(self, label: str) -> intervals.Estimate:
        """Return the policy's relative gain over ``random``, with an interval over users."""
        baseline = self.returns["random"]
        differences = self.returns[label] - baseline
        return intervals.by_user(differences.ravel(), self.users.ravel(), baseline.ravel())

    def gains_by_seed(self, label: str) -> np.ndarray:
        """Return the policy's relative gain over ``random`` for each seed."""
        return self.returns[label].mean(axis=1) / self.returns["random"].mean(axis=1) - 1


def prepare_policies(arguments: argparse.Namespace, env_options: dict[str, str]) -> Policies:
    """Return the fixed policies and an agent of each learner. Train the agents that are not in the folder yet."""
    fixed_names = list(FIXED_POLICIES)
    if "LongTerm" in arguments.env:
        fixed_names.append("lookahead")
    policies: Policies = {name: [name] * arguments.seeds for name in fixed_names}

    for learner in LEARNERS:
        folders = [arguments.folder / f"{learner}-{seed}" for seed in range(arguments.seeds)]
        for seed, folder in enumerate(folders):
            if not folder.exists():
                settings = {"seed": seed, "steps": arguments.steps, "show_progress": False}
                rm.agent(arguments.runs[0], learner, arguments.env, folder, **settings, **env_options)
        policies[learner] = folders
    return policies


def play_policies(
    run: str, policies: Policies, arguments: argparse.Namespace, env_options: dict[str, str]
) -> Results:
    """Play every policy with every seed in the simulator ``run``, by default with the test days' logged users."""
    options = {"split": "test", "user_source": "log"} | env_options
    env = gym.make_vec(arguments.env, arguments.users, simulator=run, **options)
    users_by_seed = []
    for seed in range(arguments.seeds):
        env.reset(seed=seed)
        users_by_seed.append(env.episodes.readers.records["user"].copy())

    returns = {}
    for label, policy_by_seed in policies.items():
        returns_by_seed = []
        for seed, policy in enumerate(policy_by_seed):
            returns_by_seed.append(episode_returns(env, rm.Policy(policy, env, seed=seed), seed))
        returns[label] = np.array(returns_by_seed)
    return Results(returns, np.array(users_by_seed))


def print_results(results: Results, first_results: Results) -> None:
    """Print a line for each policy. Where it clearly gained in the first simulator, say how much of that is left."""
    for label, returns in results.returns.items():
        gain = results.gain(label)
        by_seed = ", ".join(f"{seed_gain:+.0%}" for seed_gain in results.gains_by_seed(label))
        line = f"  {label:10}{returns.mean():6.2f}; {gain:+.0%}; {by_seed}"
        first_gain = first_results.gain(label)
        if results is not first_results and first_gain.low > 0:
            line += f"; {gain.value / first_gain.value:.0%} of the first's"
        print(line, flush=True)


def parse_arguments() -> tuple[argparse.Namespace, dict[str, str]]:
    """Return this script's arguments, and the remaining flags as arguments of the environment."""
    parser = make_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--env", default="MINDSim-v0", help="the environment's id")
    parser.add_argument("--steps", type=int, default=150_000, help="of each agent's training")
    parser.add_argument("--users", type=int, default=500, help="the episodes of each policy and seed")
    parser.add_argument("--seeds", type=int, default=3, help="how many agents of each learner are trained")
    arguments, other_flags = parser.parse_known_intermixed_args()

    env_options = {}
    for flag in other_flags:
        if not (flag.startswith("--") and "=" in flag):
            parser.error(f"write an argument of the environment as --key=value, not as {flag}")
        key, value = flag.removeprefix("--").split("=", 1)
        env_options[key] = value
    return arguments, env_options


def main() -> None:
    arguments, env_options = parse_arguments()
    policies = prepare_policies(arguments, env_options)
    all_results = []
    for run in arguments.runs:
        results = play_policies(run, policies, arguments, env_options)
        all_results.append(results)
        columns = "the return; its gain over random, with an interval over users; that gain by seed"
        print(f"{run}, {arguments.env}: {columns}")
        print_results(results, first_results=all_results[0])


if __name__ == "__main__":
    main()
