"""Train PPO in a simulator, and try it on days that it has not seen.

pip install "recbole-mindsim[rl]"
python examples/ppo.py RUN_FOLDER [--env=MINDSimLongTerm-v0] [--gamma=0.99]
"""

import argparse
from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from stable_baselines3 import PPO

from recbole_mindsim import Policy, SB3VecEnv, VectorClickSummary, VectorQueryAction


def make(name: str, run: str, split: str, users: int) -> gym.vector.VectorEnv:
    return gym.make_vec(
        f"recbole_mindsim:{name}", users, simulator=run, split=split, autoreset_mode="SameStep"
    )


def for_agent(env: gym.vector.VectorEnv) -> gym.vector.VectorEnv:
    """The agent sees and asks for the 12 main directions of the news vectors, which PPO explores far faster."""
    vectors = env.unwrapped.news_vectors
    vectors = vectors @ np.linalg.eigh(np.cov(vectors.T))[1][:, -12:]
    return VectorClickSummary(VectorQueryAction(env, vectors), vectors)


def returns(env: gym.vector.VectorEnv, act, seed: int = 0) -> np.ndarray:
    """The return of each user's first episode."""
    observation, _ = env.reset(seed=seed)
    totals, running = np.zeros(env.num_envs), np.ones(env.num_envs, bool)
    while running.any():
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        totals += reward * running
        running &= ~(terminated | truncated)
    return totals


def actor(agent: PPO):
    return lambda observation: agent.predict(observation, deterministic=True)[0]


def learn(
    name: str, run: str, steps: int, gamma: float, seed: int = 0
) -> tuple[PPO, list[tuple[int, float]]]:
    """The agent, and its mean return on the validation day as it learns."""
    agent = PPO(
        "MlpPolicy",
        SB3VecEnv(for_agent(make(name, run, "train", 1024))),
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
    valid, curve = for_agent(make(name, run, "valid", 2000)), []
    for tenth in range(11):
        if tenth:
            agent.learn(steps // 10, reset_num_timesteps=False)
        curve.append((agent.num_timesteps, returns(valid, actor(agent)).mean()))
    return agent, curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", help="the run folder of a trained MINDSim")
    parser.add_argument("--env", default="MINDSim-v0", choices=["MINDSim-v0", "MINDSimLongTerm-v0"])
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--gamma", type=float, default=0.0)
    parser.add_argument("--curve", type=Path, default="ppo.png", help="where to draw the learning curve")
    given = parser.parse_args()
    agent, curve = learn(given.env, given.run, given.steps, given.gamma)

    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*curve, strict=True), marker="o", label="PPO")
    valid, test = (make(given.env, given.run, split, 4000) for split in ("valid", "test"))
    scores = {"PPO": returns(for_agent(test), actor(agent))}
    for name, style in (("random", ":"), ("content", "-."), ("oracle", "--")):
        axes.axhline(
            returns(valid, Policy(name, valid, seed=0)).mean(), color="grey", linestyle=style, label=name
        )
        scores[name] = returns(test, Policy(name, test, seed=0))
    axes.set(xlabel="simulated slates", ylabel="clicks an episode, validation day")
    axes.legend()
    figure.savefig(given.curve, dpi=110)
    print("Simulated clicks an episode on the test day, with 95% intervals")
    for name, totals in scores.items():
        print(f"{name:8} {totals.mean():6.2f} +- {1.96 * totals.std() / len(totals) ** 0.5:.2f}")


if __name__ == "__main__":
    main()
