"""Does a simulator that sees only a log rank policies as SARDINE's synthetic worlds do? It needs the extra ``sardine``.

    python benchmarks/sardine_truth.py FOLDER WORLD [SEED]

It learns with default settings from 72,000 slates. Twelve policies then play 20 slates in it and in the world.
"""

import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
from scipy.stats import kendalltau
from worlds.sardine_world import RULES, SLATES, Rule, SardineReaders, Visit

import recbole_mindsim as rm
from recbole_mindsim.model.evaluator import intervals

LOGGED, FRESH, EPISODES = 1200, 2000, 5000


def in_simulator(env, vectors: np.ndarray, rule: Rule) -> tuple[np.ndarray, dict]:
    """Each episode's clicks, and who played it."""
    seen, about = env.reset(seed=0)
    who = {"users": about["user_number"], "responses": env.unwrapped.episodes.records["response"].copy()}
    visit = Visit(rule, vectors, seen["history"], np.random.default_rng(0))
    total, running = np.zeros(EPISODES), np.ones(EPISODES, bool)
    for _ in range(SLATES):
        seen, clicks, terminated, truncated, _ = env.step(visit.slates(seen["pool"]))
        visit.saw(seen["slate"], seen["clicks"])
        total, running = total + clicks * running, running & ~(terminated | truncated)
    return total, who


def agreement(true: np.ndarray, simulated: np.ndarray) -> list[float]:
    """Kendall's tau, the gains' mean error over the best gain, what its choice loses, and the ratio on ``random``."""
    gains, claimed = true / true[0] - 1, simulated / simulated[0] - 1
    error, lost = np.abs(gains - claimed)[1:].mean() / gains.max(), 1 - true[simulated.argmax()] / true.max()
    return [kendalltau(true, simulated)[0], error, lost, simulated[0] / true[0]]


def report(true: np.ndarray, run, vectors: np.ndarray) -> None:
    """``true`` is [rules, fresh readers]."""
    env = gym.make_vec("MINDSimVisits-v0", EPISODES, simulator=run, user_source="log", user_number=True)
    by_number = np.vstack([0 * vectors[0], vectors[list(map(int, env.unwrapped.titles[1:]))]])
    played = [in_simulator(env, by_number, rule) for rule in RULES.values()]
    simulated, who, covered, widths = np.array([own for own, _ in played]), played[0][1], [], []
    for name, ours, theirs in list(zip(RULES, simulated, true, strict=True))[1:]:
        claimed = intervals.over_users_and_responses(ours - simulated[0], **who, counts=simulated[0])[0]
        gain = intervals.ratio(theirs - true[0], true[0])
        covered.append(claimed.low <= gain.value <= claimed.high)
        widths.append((claimed.high - claimed.low) / 2)
        print(f"  {name:22}gain {claimed:+.0%} simulated, {gain:+.0%} true")
    rng, draws = np.random.default_rng(0), []
    for _ in range(300):
        responses = np.bincount(rng.choice(np.unique(who["responses"]), 5), minlength=5)[who["responses"]]
        weights = rng.poisson(1, who["users"].max() + 1)[who["users"]] * responses
        draws.append(
            agreement(
                true[:, rng.integers(FRESH, size=FRESH)].mean(axis=1), simulated @ weights / weights.sum()
            )
        )
    found = agreement(true.mean(axis=1), simulated.mean(axis=1))
    for name, value, own in zip(("tau", "error", "lost", "random"), found, np.transpose(draws), strict=True):
        print(f"{name} {intervals.from_draws(value, own):.2f}", end="; ")
    best = true.mean(axis=1).max() / true[0].mean() - 1
    print(
        f"{sum(covered)} of {len(covered)} covered; median half-width {np.median(widths) / best:.0%} of the best gain"
    )


def main(folder: Path, world: str, seed: int) -> None:
    readers, place = SardineReaders(world, LOGGED, seed), folder / f"{world}-{seed}"
    if not (run := place / "simulator").exists():
        rm.train("MINDSim", readers.log(), run, show_progress=False)
    if not (truth := place / "truth.npy").exists():
        fresh = SardineReaders(world, FRESH, 10**6 + seed)
        np.save(
            truth, [sum(clicks.sum(axis=1) for _, clicks in fresh.visit(rule)) for rule in RULES.values()]
        )
    print(f"{world}, seed {seed} (synthetic data)")
    report(np.load(truth), run, readers.vectors)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]) if len(sys.argv) > 3 else 1)
