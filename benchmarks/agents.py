"""What policies and PPO earn in a simulator, on its test days.

python benchmarks/agents.py RUN_FOLDER [STEPS]
"""

import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

from recbole_mindsim import Policy
from recbole_mindsim.evaluator import intervals
from recbole_mindsim.simulator.slates import best_slates

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from ppo import actor, for_agent, learn, make, returns

USERS = 4000


def ignoring_the_user(env: gym.vector.VectorEnv, penalty: float):
    """Greedy on the simulator's own logits, averaged over users. No real recommender knows as much."""
    episodes = env.unwrapped.episodes
    env.reset(seed=1)
    some, news = np.arange(100), np.tile(np.arange(len(env.unwrapped.news_vectors)), (1, 1))
    logits = np.concatenate([episodes.tastes(some[[row]], news) for row in some])
    liking = np.log(np.exp(logits - logits.mean(axis=1, keepdims=True)).mean(axis=0))
    popularity = episodes.period.popularity
    return lambda seen: best_slates(
        liking[seen["pool"]] + popularity.take(episodes.pool_cells) - penalty * seen["shown"], 10
    )


def main(run: str, steps: int = 600_000) -> None:
    for name, gammas in (("MINDSim-v0", [0.0]), ("MINDSimLongTerm-v0", [0.0, 0.99])):
        valid, env = (make(name, run, split, USERS) for split in ("valid", "test"))
        penalty = max(
            (0.3, 0.6, 1.0, 2.0), key=lambda each: returns(valid, ignoring_the_user(valid, each)).mean()
        )
        policies = {
            each: Policy(each, env, seed=0)
            for each in ("random", "popular", "content", "oracle", "lookahead")
        }
        policies["best that ignores the user"] = ignoring_the_user(env, penalty)
        policies["the same ten places"] = lambda seen: np.tile(np.arange(10), (USERS, 1))
        earned = {each: returns(env, policy) for each, policy in policies.items()}
        for gamma in gammas:
            started = time.perf_counter()
            agent, _ = learn(name, run, steps, gamma)
            earned[f"PPO, discount {gamma} ({time.perf_counter() - started:.0f} s)"] = returns(
                for_agent(env), actor(agent)
            )
        print(f"{name}: simulated clicks an episode")
        for each, totals in earned.items():
            print(
                f"  {each:32}{intervals.mean(totals):.2f}  {totals.mean() / earned['random'].mean():.2f} of random"
            )

    env = gym.make_vec("MINDSim-v0", USERS, simulator=run, split="test", turnover=0)
    policies = {each: Policy(each, env, seed=0) for each in ("random", "oracle")}
    policies["every news in turn"] = lambda seen: best_slates(-seen["shown"], 10)
    policies["one slate again and again"] = lambda seen: np.tile(np.arange(10), (USERS, 1))
    print(
        "MINDSim-v0 with turnover=0:",
        ", ".join(f"{each} {intervals.mean(returns(env, policy)):.2f}" for each, policy in policies.items()),
    )


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
