"""Play the same policies in simulators that are built on different user models, on the test days of one log.

    python benchmarks/user_models.py DATASET FOLDER

The simulators are kept in FOLDER. All of them play the logged users, so only the model of the reader differs.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
from command_line import add_config_files_flag, make_parser
from gymnasium.utils.env_checker import check_env
from measure import describe_machine

import recbole_mindsim as rm
from recbole_mindsim.features.subslates import draw_subslates
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.replay import click_shares
from recbole_mindsim.simulator.slates import best_slates
from recbole_mindsim.studies.fidelity.clicks import check_slates
from recbole_mindsim.studies.fidelity.study import Study

ENV_ID = "MINDSim-v0"
POOL_SIZE = 100
SLATE_SIZE = 10
EPISODE_SLATES = 20
MOST_IMPRESSIONS = 10_000
SLATES_PER_IMPRESSION = 10


def another_users_oracle(env: gym.vector.VectorEnv) -> Callable[[dict], np.ndarray]:
    """Return a control policy. It knows popularity and repeats as the oracle does, but has another user's taste."""
    episodes = env.unwrapped.episodes
    users = np.arange(env.num_envs)
    neighbours = np.roll(users, 1)
    sharpness = np.float32(episodes.simulator.choice.sharpness.item())

    def tastes(rows: np.ndarray, pools: np.ndarray) -> np.ndarray:
        """Return the part of the logits [rows, pool] that comes from the user model's scores and the hidden taste.

        It is taken before a logit levels off at its floor and its ceiling.
        """
        readers = episodes.readers
        records = readers.records[rows]
        hidden_tastes = readers.tables.replications.tastes[records["replication"], records["user"]]
        likings = np.einsum("upf,uf->up", readers.tables.features[pools], hidden_tastes)
        return sharpness * readers.scores(rows, pools) + likings

    def choose_slates(observation: dict) -> np.ndarray:
        pools = observation["pool"]
        change_of_taste = tastes(neighbours, pools) - tastes(users, pools)
        return best_slates(episodes.pool_logits + change_of_taste, SLATE_SIZE)

    return choose_slates


def describe_click_rates(study: Study) -> str:
    """Return the clicks on random slates of ten from held-out impressions, simulated in two ways and real.

    The first way is the environment's. In the second, the reader is told the length of each logged impression.
    """
    rng = np.random.default_rng(0)
    figures = check_slates(study, rng).figures
    if "clicks_per_slate" not in figures:
        return "too few held-out users"
    impressions = study.sample_impressions(SLATE_SIZE, MOST_IMPRESSIONS, rng)
    slates = draw_subslates(study.data.log, np.repeat(impressions, SLATES_PER_IMPRESSION), SLATE_SIZE, rng)
    clicks = click_shares(study.simulator, study.data, study.readers, slates, 1, rng).sums()
    rate_with_length = intervals.by_user(clicks, study.data.log.user[slates.rows])
    return (
        f"{figures['clicks_per_slate']:.3f}, told the length {rate_with_length:.3f}, "
        f"real {figures['clicks_per_slate_real']:.3f}"
    )


def slates_per_second(run_folder: Path, users: int, seconds: float) -> float:
    """Time whole episodes of random slates, for at least ``seconds``."""
    env = gym.make_vec(ENV_ID, users, simulator=run_folder, autoreset_mode="SameStep")
    actions = np.random.default_rng(0).random((EPISODE_SLATES, users, POOL_SIZE)).argsort()[..., :SLATE_SIZE]
    env.reset(seed=0)
    slates = 0
    started = time.perf_counter()
    while time.perf_counter() - started < seconds:
        for action in actions:
            env.step(action)
        slates += EPISODE_SLATES * users
    return slates / (time.perf_counter() - started)


def print_policies(run_folder: Path, users: int) -> None:
    """Print each policy's clicks an episode on the test days, against ``random`` and against ``oracle``."""
    env = gym.make_vec(ENV_ID, users, simulator=run_folder, split="test", user_source="log")
    policies = {name: name for name in ("random", "popular", "content", "oracle")}
    policies["another user's oracle"] = another_users_oracle(env)
    returns = {
        name: roll_out(env, rm.Policy(policy, env, seed=0), 0).returns for name, policy in policies.items()
    }
    for name, policy_returns in returns.items():
        mean = intervals.mean(policy_returns)
        ratio = intervals.ratio(policy_returns, returns["random"])
        regret = intervals.mean(returns["oracle"] - policy_returns)
        print(f"  {name:22}{mean:.2f}, {ratio:.2f} of random, {regret:.2f} behind oracle")


def study_model(model: str, arguments: argparse.Namespace) -> None:
    """Train a simulator on the user model ``model``, unless it is in the folder, and print its figures."""
    run_folder = arguments.folder / model
    if not run_folder.exists():
        settings = {"build_simulator": True, "show_progress": False}
        rm.train(model, arguments.dataset, run_folder, arguments.config_files, **settings)
    run = rm.load(run_folder, show_progress=False)
    check_env(gym.make(ENV_ID, simulator=run_folder).unwrapped)
    print(f"{model}: passes check_env; test AUC {run.result['test']['auc']:.3f}")
    for part in ("valid", "test"):
        print(f"  clicks a slate, {part}: {describe_click_rates(Study.of(run, run.training_split(), part))}")
    speeds = []
    for users in (1, arguments.batch):
        speeds.append(f"{slates_per_second(run_folder, users, arguments.seconds):,.0f} with {users}")
    print("  slates a second:", ", ".join(speeds))
    print_policies(run_folder, arguments.users)


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("dataset")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", default="MINDSim,CAUM,FM", help="the user models, between commas")
    parser.add_argument("--users", type=int, default=500, help="whom each policy serves")
    parser.add_argument("--batch", type=int, default=1024, help="the users of the batch that is timed")
    parser.add_argument("--seconds", type=float, default=3, help="of each measurement of slates a second")
    add_config_files_flag(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    print(describe_machine())
    for model in arguments.models.split(","):
        study_model(model, arguments)


if __name__ == "__main__":
    main()
