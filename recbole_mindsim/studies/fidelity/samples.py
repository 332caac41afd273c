"""A few simulated episodes, as text."""

from collections import Counter
from typing import Any

import numpy as np

from recbole_mindsim.rl.env import MINDSimVectorEnv
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.studies.fidelity.findings import Findings
from recbole_mindsim.studies.fidelity.study import Study


def sample_episodes(study: Study, rng: np.random.Generator) -> Findings:
    simulator = study.simulator
    sizes: dict[str, Any] = {"pool_size": study.pool_size, "slate_size": min(5, study.pool_size)}
    env = MINDSimVectorEnv(
        3, simulator, None, history_length=20, split=study.part, episode_length=3, turnover=0, **sizes
    )
    rollout = roll_out(env, Policy("content", env), int(rng.integers(2**31)))

    def line(mark: str, news: int) -> str:
        return f"  {mark:5} [{simulator.catalogue.categories[news]}] {simulator.catalogue.titles[news]}"

    samples = []
    for user, history in enumerate(rollout.history):
        liked = Counter(simulator.catalogue.categories[news] for news in history if news).most_common(3)
        shares = ", ".join(f"{name or 'no category'} ({count} of {len(history)})" for name, count in liked)
        lines = [f"Seems to read {shares}." if liked else "A new reader, with no history."]
        is_made_up = simulator.user_source == "generated" and not simulator.copies_users
        lines += [line("read", news) for news in history[-3:] if news and is_made_up]
        for step in np.flatnonzero(rollout.steps["user"] == user):
            shown = zip(rollout.steps["slate"][step], rollout.steps["clicks"][step], strict=True)
            lines += [
                f"Slate {rollout.steps['step'][step] + 1}:",
                *(line("CLICK" if hit else "", news) for news, hit in shown),
            ]
        samples.append("\n".join(lines))
    return Findings(extras={"samples": samples})
