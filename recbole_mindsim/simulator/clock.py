"""From a simulator's models of reading and visits to the tables of the step's clock."""

from typing import Any

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.features.memory import own_copy
from recbole_mindsim.model.behaviour.visits import (
    HOURS_AWAY,
    RETURN_LEVELS,
    STAY_LEVELS,
    hazard_bins,
)
from recbole_mindsim.simulator.kernel.layout import Clock
from recbole_mindsim.simulator.options import EnvOptions
from recbole_mindsim.simulator.simulator import Simulator

NO_CLICK_LEAVING = 0.25


def even_clock(first: float, last: float) -> Clock:
    """For a log that shows no visits."""
    blank: dict[str, Any] = {
        name: np.zeros(0) if kind is np.ndarray else kind(0) for name, kind in Clock.__annotations__.items()
    }
    return Clock(**blank)._replace(first=float(first), last=float(last), traits=np.zeros((0, 5)))


def learned_clock(
    simulator: Simulator, options: EnvOptions, are_generated: bool, empty_share: float
) -> Clock:
    """``empty_share`` is that of random slates without a click.

    A log without empty slates shows only the readers who clicked before they left. So its rates of staying and of
    coming back are divided by the chance of that, and random slates then give about the log's visits.
    """
    model, reading, period = simulator.visits, simulator.reading, simulator.period(options.split)
    assert model
    leaving, reaches_click = options.no_click_leaving, 1.0
    if not simulator.response.has_empty_slates:
        leaving = leaving or NO_CLICK_LEAVING
        reaches_click = max(0.05, (1 - empty_share) / (1 - empty_share * (1 - leaving)))
    habits = simulator.generated_habits if are_generated else period.habits
    assert habits
    stay, back = np.divmod(habits.levels, len(RETURN_LEVELS))
    usual = np.cumsum(model.hazards(np.arange(24)[:, None] * HOUR, np.arange(14 * 24)).mean(axis=0))
    mean_gaps = np.exp(-np.exp(RETURN_LEVELS)[:, None] * usual).sum(axis=1) + 1
    traits = (
        STAY_LEVELS[stay],
        RETURN_LEVELS[back],
        habits.pace,
        habits.spread,
        1 / reaches_click / mean_gaps[back],
    )
    (first, last), level = period.span.tolist(), model.by_hour_of_day.mean()
    return Clock(
        first=first,
        last=last,
        seconds=episode_seconds(simulator, options) if options.lives_days else 0.0,
        traits=own_copy(np.transpose(traits), np.float64),
        noise=own_copy(reading.noise if reading else [], np.float64),
        mean=reading.mean.item() if reading else 0.0,
        cap=reading.cap.item() if reading else 0.0,
        browsing=own_copy(model.browsing, np.float64),
        by_place=own_copy(model.by_place, np.float64),
        by_hours_away=level * model.by_hours_away[hazard_bins(np.zeros(1), np.arange(HOURS_AWAY[-1] + 1))[0]],
        by_hour_of_day=model.by_hour_of_day / level,
        no_click_leaving=float(leaving or 0),
        reaches_click=float(reaches_click),
    )


def episode_seconds(simulator: Simulator, options: EnvOptions) -> float:
    """A split's first and last impression lie a little within its days, so up to an hour more is allowed."""
    if simulator.visits is None:
        raise InputError(
            f"{simulator.name} has no model of visits: too few users of its training days come back. "
            "Use MINDSim-v0, or train again on a log with more repeat visits."
        )
    if options.reward == "seconds" and not simulator.reading:
        raise InputError(f'reward cannot be "seconds": the log of {simulator.name} has no reading times.')
    most = (np.ptp(simulator.period(options.split).span) + HOUR) / DAY
    days = options.days or min(7, np.floor(most) or most)
    if days > most:
        raise InputError(
            f"days is {days:g}, but the {options.split} days of this log last only {np.floor(most * 100) / 100:g}. "
            "Ask for fewer, or hold more days out with --valid_start and --test_start."
        )
    return float(days * DAY)
