"""What every result of a simulator says about its limits."""

import numpy as np

from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.reader.replications import NO_CLICK_LEAVING_RANGE, POSITION_BIAS_RANGE
from recbole_mindsim.simulator.reader_tables import NO_CLICK_LEAVING
from recbole_mindsim.simulator.simulator import Simulator


def assumptions(simulator: Simulator, options: EnvOptions, draws_constants: bool = False) -> list[str]:
    """Return a phrase for each assumption that a result with these ``options`` makes beyond the simulator's log.

    ``position_bias`` is the power by which a lower position lowers the odds of a click, and None leaves that to what
    was learned. ``no_click_leaving`` is the probability that a visit ends after a slate without a click. A log that has
    no such slates (``has_empty_slates`` is false) cannot teach it, so a default is assumed. With
    ``draws_constants``, each replication draws such a constant from a range instead.
    """
    assumed = []
    if options.position_bias:
        assumed.append(f"position_bias is {options.position_bias:g}")
    elif options.position_bias is None and not simulator.knows_position_bias and draws_constants:
        assumed.append("position_bias lies between {:g} and {:g}".format(*POSITION_BIAS_RANGE))
    elif options.position_bias is not None or not simulator.knows_position_bias:
        assumed.append("the place on a slate does nothing (position_bias is 0)")
    if simulator.visits and options.follows_clock:
        if options.no_click_leaving:
            assumed.append(f"no_click_leaving is {options.no_click_leaving:g}")
        elif not simulator.response.has_empty_slates and draws_constants:
            assumed.append("no_click_leaving lies between {:g} and {:g}".format(*NO_CLICK_LEAVING_RANGE))
        elif not simulator.response.has_empty_slates:
            assumed.append(f"no_click_leaving is {NO_CLICK_LEAVING:g}")
    if options.env == "MINDSimLongTerm-v0":
        assumed.append("in this hand-made task, readers get bored and leave by fixed rules")
    return assumed


def unfamiliar_share(simulator: Simulator, unfamiliar: np.ndarray, slates: np.ndarray) -> float | None:
    """Return the share of slates that were unlike any in the log, from counts of ``unfamiliar`` and of all ``slates``.

    A slate is unfamiliar if an input that a policy can change lay outside the log's range. That counts the inputs that
    describe the slate, and those that the networks for clicks and reading times use. It leaves out ``MOMENT_INPUTS``
    and ``GROWING_INPUTS``.

    The result is None for a simulator that has not stored the ranges of its log's inputs.

    ``low`` holds the lower ends of those ranges, and is minus infinity where none was stored.
    """
    if not simulator.response.clicks.low.isfinite().any():
        return None
    return float(unfamiliar.sum() / slates.sum())


def in_words(assumed: list[str], unfamiliar: float | None = None) -> list[str]:
    """Return the sentences that report the results of ``assumptions`` and ``unfamiliar_share``."""
    sentences = []
    if assumed:
        sentences.append(f"Assumed, and not learned: {'; '.join(assumed)}.")
    if unfamiliar is not None:
        sentences.append(f"{unfamiliar:.0%} of the slates were unlike any in the log.")
    return sentences


def env_in_words(env: str) -> str:
    """Return an environment's id, with a remark if its rules are assumed."""
    return f"{env} (a hand-made task)" if env == "MINDSimLongTerm-v0" else env
