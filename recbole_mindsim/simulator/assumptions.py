"""What every result of a simulator says of its own limits."""

import numpy as np

from recbole_mindsim.simulator.clock import NO_CLICK_LEAVING
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.simulator import Simulator


def assumptions(simulator: Simulator, options: EnvOptions) -> list[str]:
    """In words: what a result rests on that the simulator's log could not show."""
    found = []
    if options.position_bias is not None or not simulator.knows_places:
        bias = options.position_bias
        found.append(
            f"position_bias is {bias:g}" if bias else "the place on a slate does nothing (position_bias is 0)"
        )
    leaving = options.no_click_leaving or NO_CLICK_LEAVING * (not simulator.response.has_empty_slates)
    if leaving and simulator.visits and (options.clock or options.lives_days):
        found.append(f"no_click_leaving is {leaving:g}")
    return found + ["in this hand-made task, readers get bored and leave by fixed rules"] * (
        options.env == "MINDSimLongTerm-v0"
    )


def unfamiliar_share(simulator: Simulator, unfamiliar: np.ndarray, slates: np.ndarray) -> float | None:
    """Of the slates, by episode. None for a simulator that does not know what its log's were like."""
    return float(unfamiliar.sum() / slates.sum()) if simulator.response.clicks.low.isfinite().any() else None


def in_words(assumed: list[str], unfamiliar: float | None = None) -> list[str]:
    lines = [f"Assumed, and not learned: {'; '.join(assumed)}."] if assumed else []
    return lines + (
        [] if unfamiliar is None else [f"{unfamiliar:.0%} of the slates were unlike any in the log."]
    )


def env_in_words(env: str) -> str:
    return env + " (a hand-made task)" * (env == "MINDSimLongTerm-v0")
