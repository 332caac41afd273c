"""Train PPO in a simulator, and try it on days that it has not seen.

pip install "recbole-mindsim[rl]"
python examples/ppo.py RUN_FOLDER [--env=MINDSimLongTerm-v0] [--gamma=0.99]
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from stable_baselines3 import PPO

from recbole_mindsim import Policy, SB3VecEnv, VectorClickSummary, VectorQueryAction

PRINCIPAL_COMPONENTS = 12
TRAIN_USERS = 1024
VALID_USERS = 2000
TRAINING_STAGES = 10  # the agent is validated after each
BASELINE_LINE_STYLES = {"random": ":", "content": "-.", "oracle": "--"}

Curve = list[tuple[int, float]]
"""Pairs of the training steps so far and the mean return on the validation day."""


def make_env(env_id: str, run: str, split: str, users: int) -> gym.vector.VectorEnv:
    """Return a batch of users on the days ``split``, which resets them as Stable-Baselines3 expects."""
    return gym.make_vec(
        f"recbole_mindsim:{env_id}", users, simulator=run, split=split, autoreset_mode="SameStep"
    )


def wrap_for_agent(env: gym.vector.VectorEnv) -> gym.vector.VectorEnv:
    """Let the agent observe clicks, and ask for articles, in the main principal components of the news vectors.

    PPO explores these few dimensions far faster than all of them.
    """
    vectors = env.unwrapped.news_vectors
    _, eigenvectors = np.linalg.eigh(np.cov(vectors.T))  # in ascending order of variance
    short_vectors = vectors @ eigenvectors[:, -PRINCIPAL_COMPONENTS:]
    return VectorClickSummary(VectorQueryAction(env, short_vectors), short_vectors)


def first_episode_returns(env: gym.vector.VectorEnv, policy: Callable, seed: int = 0) -> np.ndarray:
    """Play ``policy``, which maps observations to actions, and give the return of each user's first episode."""
    observation, _ = env.reset(seed=seed)
    returns = np.zeros(env.num_envs)
    running = np.ones(env.num_envs, bool)
    while running.any():
        observation, reward, terminated, truncated, _ = env.step(policy(observation))
        returns[running] += reward[running]
        running &= ~(terminated | truncated)
    return returns


def as_policy(agent: PPO) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from observations to the agent's actions, without exploration."""

    def choose_actions(observation: np.ndarray) -> np.ndarray:
        actions, _ = agent.predict(observation, deterministic=True)
        return actions

    return choose_actions


def train_ppo(
    env_id: str,
    run: str,
    steps: int,
    gamma: float,
    seed: int = 0,
    train_users: int = TRAIN_USERS,
    valid_users: int = VALID_USERS,
) -> tuple[PPO, Curve]:
    """Train an agent on the training days. Return it, and its learning curve."""
    agent = PPO(
        "MlpPolicy",
        SB3VecEnv(wrap_for_agent(make_env(env_id, run, "train", train_users))),
        n_steps=20,
        batch_size=2048,
        n_epochs=4,
        learning_rate=1e-3,
        gamma=gamma,
        gae_lambda=0.8,
        policy_kwargs={"log_std_init": -1.5},
        seed=seed,
        device="cpu",
    )
    valid_env = wrap_for_agent(make_env(env_id, run, "valid", valid_users))

    def validate() -> tuple[int, float]:
        return agent.num_timesteps, first_episode_returns(valid_env, as_policy(agent)).mean()

    curve = [validate()]
    for _ in range(TRAINING_STAGES):
        agent.learn(steps // TRAINING_STAGES, reset_num_timesteps=False)
        curve.append(validate())
    return agent, curve


def save_curve(path: Path, curve: Curve, valid_env: gym.vector.VectorEnv) -> None:
    """Draw the learning curve, with a line for what each baseline earns in ``valid_env``."""
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    steps, mean_returns = zip(*curve, strict=True)
    axes.plot(steps, mean_returns, marker="o", label="PPO")
    for name, line_style in BASELINE_LINE_STYLES.items():
        baseline_returns = first_episode_returns(valid_env, Policy(name, valid_env, seed=0))
        axes.axhline(baseline_returns.mean(), color="grey", linestyle=line_style, label=name)
    axes.set(xlabel="simulated slates", ylabel="clicks an episode, validation day")
    axes.legend()
    figure.savefig(path, dpi=110)


def print_test_returns(agent: PPO, test_env: gym.vector.VectorEnv) -> None:
    """Print what the agent and each baseline earn in ``test_env``."""
    returns_by_policy = {"PPO": first_episode_returns(wrap_for_agent(test_env), as_policy(agent))}
    for name in BASELINE_LINE_STYLES:
        returns_by_policy[name] = first_episode_returns(test_env, Policy(name, test_env, seed=0))
    print("Simulated clicks an episode on the test day, with 95% intervals")
    for name, returns in returns_by_policy.items():
        standard_error = returns.std() / len(returns) ** 0.5
        print(f"{name:8} {returns.mean():6.2f} +- {1.96 * standard_error:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", help="the run folder of a trained MINDSim")
    parser.add_argument("--env", default="MINDSim-v0", choices=["MINDSim-v0", "MINDSimLongTerm-v0"])
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--gamma", type=float, default=0.0)
    parser.add_argument("--curve", type=Path, default="ppo.png", help="where to draw the learning curve")
    parser.add_argument("--train_users", type=int, default=TRAIN_USERS, help="served at once in training")
    parser.add_argument("--valid_users", type=int, default=VALID_USERS, help="for each point of the curve")
    parser.add_argument("--test_users", type=int, default=4000, help="for the test and the baselines' lines")
    arguments = parser.parse_args()

    agent, curve = train_ppo(
        arguments.env,
        arguments.run,
        arguments.steps,
        arguments.gamma,
        train_users=arguments.train_users,
        valid_users=arguments.valid_users,
    )
    save_curve(arguments.curve, curve, make_env(arguments.env, arguments.run, "valid", arguments.test_users))
    print_test_returns(agent, make_env(arguments.env, arguments.run, "test", arguments.test_users))


if __name__ == "__main__":
    main()
