"""Write a few simulated episodes out as text, for a person to read in the report."""

from collections import Counter
from typing import Any

import numpy as np

from recbole_mindsim.rl.env import MINDSimVectorEnv
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.users.catalogue import Catalogue
from recbole_mindsim.studies.fidelity.findings import Findings
from recbole_mindsim.studies.fidelity.study import Study

_EPISODES = 3
_SLATES_PER_EPISODE = 3
_SLATE_SIZE = 5
_HISTORY_LENGTH = 20
_CATEGORIES_LISTED = 3
_HISTORY_TITLES_LISTED = 3


def sample_episodes(study: Study, rng: np.random.Generator) -> Findings:
    """Play a few short episodes, and return one text for each as the extra ``samples``.

    The policy shows articles like those that the user has read. A text describes the user's history, and then lists
    each slate with its clicks. ``Findings.extras`` holds what only the HTML report shows.
    """
    simulator = study.simulator
    options: dict[str, Any] = {
        "history_length": _HISTORY_LENGTH,
        # The episodes take place in the held-out days that are being checked, which are "valid" or "test".
        "split": study.part,
        "episode_length": _SLATES_PER_EPISODE,
        # This is the share of the pool that expires after each slate, so the pool stays the same throughout.
        "turnover": 0,
        "pool_size": study.pool_size,
        "slate_size": min(_SLATE_SIZE, study.pool_size),
    }
    env = MINDSimVectorEnv(_EPISODES, simulator, model=None, **options)
    rollout = roll_out(env, Policy("content", env), int(rng.integers(2**31)))
    # These arrays have a row for each slate. "user" is the episode's row in the environment, "step" counts its slates
    # from 0, "slate" holds article numbers, and "clicks" says for each position whether it was clicked.
    steps = rollout.steps

    samples = []
    for user, history in enumerate(rollout.history):
        lines = _history_lines(simulator, history)
        for step in np.flatnonzero(steps["user"] == user):
            lines.append(f"Slate {steps['step'][step] + 1}:")
            for article, is_clicked in zip(steps["slate"][step], steps["clicks"][step], strict=True):
                lines.append(_article_line(simulator.catalogue, "CLICK" if is_clicked else "", article))
        samples.append("\n".join(lines))
    return Findings(extras={"samples": samples})


def _history_lines(simulator: Simulator, history: np.ndarray) -> list[str]:
    """Return lines that name a history's most read categories and, for a generated user, its latest titles.

    ``history`` holds article numbers, among which 0 is padding.
    """
    catalogue = simulator.catalogue
    category_counts = Counter(catalogue.categories[article] for article in history if article)
    if category_counts:
        shares = ", ".join(
            f"{category or 'no category'} ({count} of {len(history)})"
            for category, count in category_counts.most_common(_CATEGORIES_LISTED)
        )
        lines = [f"Seems to read {shares}."]
    else:
        lines = ["A new reader, with no history."]

    # The titles in a logged history, or in a copy of one, would reveal what a real person read.
    # ``user_source`` says which users were played, and ``generated_are_private`` that they may copy real ones.
    is_synthetic = simulator.user_source == "generated" and not simulator.generated_are_private
    if is_synthetic:
        latest_articles = history[-_HISTORY_TITLES_LISTED:]
        lines += [_article_line(catalogue, "read", article) for article in latest_articles if article]
    return lines


def _article_line(catalogue: Catalogue, mark: str, article: int) -> str:
    """Return an indented line with ``mark``, such as "CLICK", and the article's category and title."""
    return f"  {mark:5} [{catalogue.categories[article]}] {catalogue.titles[article]}"
