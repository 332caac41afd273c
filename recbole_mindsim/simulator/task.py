"""From a simulator and an environment's arguments to the tables that the step reads."""

import numpy as np
import torch

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.log import DAY
from recbole_mindsim.features.inputs import PLACE, place_input
from recbole_mindsim.features.memory import own_copy
from recbole_mindsim.simulator.kernel.layout import Task
from recbole_mindsim.simulator.kernel.long_term import TOLERATED_SHARE
from recbole_mindsim.simulator.minds import make_responses
from recbole_mindsim.simulator.options import LONGEST_EPISODE, EnvOptions
from recbole_mindsim.simulator.simulator import Period, Simulator
from recbole_mindsim.simulator.users.population import Population

_GUIDE = 2048


def make_task(simulator: Simulator, users: Population, options: EnvOptions) -> Task:
    period, long_term = simulator.period(options.split), options.env == "MINDSimLongTerm-v0"
    on_offer, topics = np.count_nonzero(period.news, axis=1), simulator.catalogue.topics
    if on_offer.min() <= options.pool_size:
        raise InputError(
            f"pool_size is {options.pool_size}, but at some moments of the {options.split} days only "
            f"{on_offer.min()} news were being shown. Choose a pool_size of at most {period.largest_pool}."
        )
    if long_term and len(np.unique(topics[1:])) < 2:
        raise InputError(
            "Boredom is with a category, and this simulator's news has fewer than two. Use MINDSim-v0."
        )
    slates = 0 if options.lives_days else options.episode_length
    lengths = simulator.impressions_per_user if slates == "log" else np.arange(slates + 1) == slates
    expiring = queue_length = 0
    if not (options.clock or options.lives_days):
        expiring, queue_length = _turnover(period, options, len(lengths) - (slates != "log"))
    with np.errstate(divide="ignore"):
        waits = 1 / period.weights[:, : max(512, queue_length or 2 * options.pool_size)]
    slots = (
        np.zeros((0, 0))
        if queue_length
        else np.unique(period.news, return_inverse=True)[1].reshape(period.news.shape)
    )
    shares = period.weights[:, : waits.shape[1]].cumsum(axis=1, dtype=float)
    shares = np.ceil(shares / shares[:, -1:] * 2**32)
    guide = [np.searchsorted(own, np.arange(_GUIDE) * 2**32 // _GUIDE, side="right") for own in shares]

    choice, sizes = simulator.choice, np.arange(options.slate_size + 1)
    repeats = torch.arange(LONGEST_EPISODE + 1.0, device=simulator.user_model.device)
    response, responses = simulator.response, make_responses(simulator.response)
    is_learned = options.position_bias is None and simulator.knows_places
    return Task(
        is_site=False,
        history_values=own_copy(users.histories.values, np.int32),
        history_offsets=own_copy(users.histories.offsets, np.int64),
        length_shares=lengths.cumsum() / lengths.sum(),
        facts=simulator.catalogue.facts,
        lengths=own_copy(period.lengths if len(period.lengths) else np.zeros((len(topics), 2)), np.float64),
        times=own_copy(period.times, np.float64),
        news=own_copy(period.news, np.int32),
        popularity=own_copy(period.appeal, np.float32),
        signals=own_copy(period.signals, np.float32),
        on_offer=own_copy(period.usual(period.signals), np.float32),
        waits=own_copy(waits, np.float32),
        supply=np.minimum(on_offer, queue_length, dtype=np.int64),
        expiring=expiring,
        slate_seconds=float(response.slate_seconds),
        has_clock=not queue_length,
        slots=own_copy(slots, np.uint32),
        moment_ends=own_copy((period.times[1:] + period.times[:-1]) / 2, np.float64),
        published=own_copy(period.published, np.float64),
        first_time=float(period.times[0]),
        lap=np.inf if options.lives_days else float((np.ptp(period.times) // DAY + 1) * DAY),
        shares=own_copy(shares, np.uint64),
        guide=own_copy(guide, np.uint16),
        position_bias=own_copy(-(options.position_bias or 0) * np.log(sizes[1:]), np.float32),
        repeat_penalties=-choice.offsets(0 * repeats, repeats).cpu().numpy(),
        responses=responses,
        places=own_copy(
            place_input(sizes[:-1]) if is_learned else np.full(options.slate_size, responses.usual[PLACE]),
            np.float32,
        ),
        whole_list=response.rest_of_list(period.typical_list_length(options.slate_size)),
        has_empty_slates=bool(response.has_empty_slates),
        tolerated=max(1, round(TOLERATED_SHARE * options.slate_size)) if long_term else 0,
        rewards_seconds=options.reward == "seconds",
    )


def _turnover(period: Period, options: EnvOptions, longest: int) -> tuple[int, int]:
    """How many news expire after a slate, and the most that an episode draws."""
    expiring = round(options.turnover * options.pool_size)
    if expiring > (spare := int(np.median(np.count_nonzero(period.news, axis=1))) - options.pool_size):
        raise InputError(
            f"A turnover of {options.turnover:g} needs {expiring} news beside the pool, and the {options.split} days "
            f"have {spare}. Pass a turnover of at most {np.floor(1000 * spare / options.pool_size) / 1000:g}, "
            "a smaller pool_size, or clock=True to follow the time."
        )
    reserve = max(min(2 * longest, options.pool_size), 2 * options.slate_size)
    for_clicks = max(longest * min(options.slate_size, 5), reserve + 2 * longest)
    return expiring, options.pool_size + longest * expiring + for_clicks
