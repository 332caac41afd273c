"""Lays a simulator's models of a reader out as the tables that compiled code reads."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from recbole_mindsim.core.arrays import kernel_array
from recbole_mindsim.core.errors import InputError
from recbole_mindsim.features.inputs import (
    CANDIDATE_INPUTS,
    GROUPS,
    GROWING_INPUTS,
    INPUTS,
    LIST_SHAPE,
    MOMENT_INPUTS,
    POSITION,
    SCORE,
    SHOWINGS,
    SIMILARITY_TO_LIST,
    TRAIT_INPUTS,
    position_input,
)
from recbole_mindsim.model.layers.response_network import ResponseNetwork
from recbole_mindsim.simulator.kernel.layout import (
    CANDIDATE_COLUMNS,
    READER_COLUMNS,
    ChoiceTables,
    HabitTables,
    ReaderTables,
    ResponseTables,
    VisitTables,
)
from recbole_mindsim.simulator.kernel.long_term import TOLERATED_SHARE
from recbole_mindsim.simulator.kernel.matmul import NARROW_PANEL, packed
from recbole_mindsim.simulator.kernel.response import CLICKS_NETWORK
from recbole_mindsim.simulator.options import LONGEST_EPISODE, EnvOptions
from recbole_mindsim.simulator.reader.choice import BOUND_UNIT, stop_inputs
from recbole_mindsim.simulator.reader.habits import Habits
from recbole_mindsim.simulator.reader.hidden import Posterior, history_summaries
from recbole_mindsim.simulator.reader.replications import Replications
from recbole_mindsim.simulator.reader.response import ENSEMBLE_SIZE, OUTCOMES, Response
from recbole_mindsim.simulator.reader.visits import (
    HOURS_AWAY,
    RETURN_LEVELS,
    STAY_LEVELS,
    VisitModel,
    hazard_bins,
)
from recbole_mindsim.simulator.simulator import Arrivals, Period, Simulator

NO_CLICK_LEAVING = 0.25
"""Where a log has no slates without a click, this probability of leaving after one is assumed."""
_EPISODE_REPLICATIONS = 2 * ENSEMBLE_SIZE
"""An environment makes this many draws of the hidden states, and each episode takes one of them."""
_MIN_LOGGED_SHARE = 0.05
_WATCHED_GROUPS = SCORE.bit | POSITION.bit | SHOWINGS.bit | SIMILARITY_TO_LIST.bit | LIST_SHAPE.bit
"""These groups of inputs describe the slate itself. They can make it unfamiliar even if no network uses them."""
_RANGE_TOLERANCE = 1e-3
"""An input counts as outside the log's range only if it is further out than rounding could put it."""
_TRAIT_TOLERANCE = 0.2
"""One of ``TRAIT_INPUTS`` may lie further out, by this share of its range. That is about one standard deviation of an
article's trait."""


def reader_tables(
    simulator: Simulator,
    period: Period,
    options: EnvOptions,
    arrivals: Arrivals,
    empty_share: float,
) -> ReaderTables:
    """Return the tables for readers who are drawn from ``arrivals``, on the days of ``period``.

    If those have habits, the readers live through visits. ``empty_share`` is then the share of random slates that get
    no click.

    ``topic_limit`` is the most articles of one topic that a slate can hold without boring the reader, or 0 where
    boredom is not assumed. ``period.usual`` gives each moment's mean, weighted by showings. ``logged_list`` describes
    the typical logged list, of which each slate is treated as a part, by its length and how alike its articles are.
    """
    population = arrivals.population
    response = simulator.response
    topic_limit = 0
    if options.env == "MINDSimLongTerm-v0":
        topic_limit = max(1, round(TOLERATED_SHARE * options.slate_size))
        if len(np.unique(simulator.catalogue.topics[1:])) < 2:
            raise InputError(
                "Boredom is with a category, and this simulator's news has fewer than two. Use MINDSim-v0."
            )
    list_length = period.typical_list_length(options.slate_size)
    return ReaderTables(
        articles=simulator.catalogue.facts,
        features=kernel_array(simulator.features, np.float32),
        history_values=kernel_array(population.histories.values, np.int32),
        history_offsets=kernel_array(population.histories.offsets, np.int64),
        user_vectors=kernel_array(population.vectors, np.float32),
        appeal=kernel_array(period.appeal, np.float32),
        traffic=kernel_array(period.signals, np.float32),
        mean_traffic=kernel_array(period.usual(period.signals), np.float32),
        logged_list=response.rest_of_list(list_length),
        has_empty_slates=bool(response.has_empty_slates),
        topic_limit=topic_limit,
        replications=_replications(simulator, period, arrivals),
        choice=_choice_tables(simulator, options, list_length),
        responses=_response_tables(response),
        visits=_visit_tables(simulator, period, options, arrivals.habits, empty_share),
    )


def _replications(simulator: Simulator, period: Period, arrivals: Arrivals) -> Replications:
    """Draw the hidden states for the simulator's one replication or, without one, for an environment's several."""
    replication = simulator.replication
    members = (
        np.array([replication.response]) if replication else np.arange(_EPISODE_REPLICATIONS) % ENSEMBLE_SIZE
    )
    article_rng, user_rng = np.random.default_rng(replication.state_seed if replication else 0).spawn(2)
    article_states = simulator.article_states_in(period)
    user_states = arrivals.states or Posterior.prior(len(arrivals.population), simulator.hidden.feature_count)
    summaries = arrivals.summaries
    if summaries is None:
        summaries = history_summaries(arrivals.population.histories, simulator.features)
    tastes = simulator.hidden.tastes(summaries, user_states.draws(len(members), user_rng))
    if arrivals.user_codes is not None:
        tastes += simulator.hidden.attribute_tastes(arrivals.user_codes)
    return Replications(
        response=members,
        article_states=kernel_array(article_states.draws(len(members), article_rng), np.float32),
        tastes=kernel_array(tastes, np.float32),
    )


def _as_array(tensor: Tensor) -> np.ndarray:
    return kernel_array(tensor.detach().cpu().numpy(), np.float32)


def _choice_tables(simulator: Simulator, options: EnvOptions, list_length: float) -> ChoiceTables:
    """Tabulate the choice model for every slate size, number of clicks so far, and number of earlier showings.

    Stopping depends on the length of the logged list, so a slate is treated as a part of one of ``list_length``.

    ``sharpness`` is the factor on the user model's scores, and ``link`` says how better candidates raise the
    probability of clicking at all. The logit of stopping is ``stop_by_state`` times the user's state, plus
    ``stop_by_progress`` [slate size, clicks so far]. ``floor`` and ``ceiling`` are where a candidate's attraction
    levels off.
    """
    choice = simulator.choice
    max_clicks = 1 if options.single_click else options.slate_size
    slate_sizes, clicks_so_far = torch.cartesian_prod(
        torch.arange(options.slate_size + 1.0), torch.arange(float(max_clicks))
    ).T
    inputs = stop_inputs(torch.full_like(slate_sizes, list_length), slate_sizes.clamp(min=1), clicks_so_far)
    stop_by_progress = choice.stop_logits(torch.zeros_like(choice.stop_by_state), inputs)
    showing_counts = torch.arange(LONGEST_EPISODE + 1.0)
    position_effects, position_inputs = _learned_positions(simulator, options)
    floor, ceiling, stretch = choice.bounds()
    return ChoiceTables(
        sharpness=choice.sharpness.item(),
        link=choice.link,
        floor=floor.item(),
        ceiling=ceiling.item(),
        stretch=stretch.item(),
        level_at_zero=(softplus(floor) - softplus(-ceiling)).item(),
        certainty=BOUND_UNIT * choice.certainty.item(),
        stop_by_state=_as_array(choice.stop_by_state[0]),
        stop_by_progress=_as_array(stop_by_progress.view(options.slate_size + 1, max_clicks)),
        repeat_penalties=_as_array(choice.repeat_penalties(showing_counts)),
        position_effects=kernel_array(position_effects, np.float32),
        position_bias=kernel_array(_assumed_position_bias(simulator, options), np.float32),
        position_inputs=kernel_array(position_inputs, np.float32),
        max_clicks=max_clicks,
    )


def _learned_positions(simulator: Simulator, options: EnvOptions) -> tuple[np.ndarray, np.ndarray]:
    """Return the learned effect of each position of a slate, and its input of the response networks.

    If the user has passed a ``position_bias``, or the log taught none, the effects are 0. The networks then see every
    position as the usual one, which is that input's ``centre``.
    """
    if options.position_bias is None and simulator.knows_position_bias:
        inputs = position_input(np.arange(options.slate_size))
        return simulator.choice.position_effects(torch.tensor(inputs, dtype=torch.float32)).numpy(), inputs
    usual_input = simulator.response.clicks.centre[POSITION.start].item()
    return np.zeros(options.slate_size), np.full(options.slate_size, usual_input)


def _assumed_position_bias(simulator: Simulator, options: EnvOptions) -> np.ndarray:
    """Return what an assumed position bias adds to the logit at each position of a slate.

    The user's ``position_bias`` comes first. If there is none, and the log taught none, a replication assumes one,
    which is scaled to leave the mean odds on a slate as they are.
    """
    log_ranks = np.log(np.arange(options.slate_size) + 1)
    if options.position_bias is None and simulator.replication and not simulator.knows_position_bias:
        logits = -simulator.replication.position_bias * log_ranks
        return np.asarray(logits - np.log(np.exp(logits).mean()))
    return -(options.position_bias or 0) * log_ranks


def _response_tables(response: Response) -> ResponseTables:
    """Pack the response networks. Standardising the inputs is folded into the first layer.

    There is one network for each of ``OUTCOMES``: clicks, seconds, staying and returning. ``first``, ``second`` and
    ``last`` are its layers' weights, and ``level`` is its intercept. An input is clipped to the range from ``low`` to
    ``high``, and standardised as ``(input - centre) * gain``. ``needed_groups`` has a bit for each group of inputs that
    the network uses. ``MOMENT_INPUTS`` are the traffic and the time of day, which no policy can change, and
    ``GROWING_INPUTS`` leave the log's range under any policy.
    """
    networks: list[ResponseNetwork] = [getattr(response, outcome) for outcome in OUTCOMES]
    reader_start = len(CANDIDATE_INPUTS)
    reader_layers = []
    candidate_layers = []
    second_layers = []
    for network in networks:
        first_weights = network.first * network.gain[:, None]  # [members, INPUTS, width]
        first_bias = network.first_bias - network.centre[None] @ first_weights
        reader_layers.append(_pack_members(first_weights[:, reader_start:], first_bias))
        candidate_layers.append(_pack_members(first_weights[:, :reader_start], torch.zeros_like(first_bias)))
        second_layers.append(_pack_members(network.second, network.second_bias))
    groups = np.array([network.needed_groups for network in networks])
    groups[CLICKS_NETWORK] |= _WATCHED_GROUPS
    is_computed = [
        bool(groups[CLICKS_NETWORK] >> bit & 1) for bit, inputs in enumerate(GROUPS.values()) for _ in inputs
    ]
    is_watched = ~np.isin(INPUTS, list(MOMENT_INPUTS | GROWING_INPUTS)) & is_computed
    ranges = np.array([_input_ranges(network, is_watched) for network in networks])
    is_used = np.array([(network.gain != 0).cpu() for network in networks])
    is_used_by_reader = is_used[:, reader_start:]
    is_used_by_candidate = is_used[:, :reader_start]
    return ResponseTables(
        groups=groups,
        is_zero=np.array([network.is_zero for network in networks]),
        reader_ranges=_padded(ranges[..., reader_start:], READER_COLUMNS),
        candidate_ranges=_padded(ranges[..., :reader_start], CANDIDATE_COLUMNS),
        reader_columns=kernel_array(np.argsort(~is_used_by_reader, kind="stable"), np.uint32),
        candidate_columns=kernel_array(np.argsort(~is_used_by_candidate, kind="stable"), np.uint32),
        column_counts=np.column_stack([is_used_by_reader.sum(axis=1), is_used_by_candidate.sum(axis=1)]),
        means=_as_array(response.clicks.centre),
        reader_layer=_as_array(torch.stack(reader_layers)),
        candidate_layer=_as_array(torch.stack(candidate_layers)),
        second_layer=_as_array(torch.stack(second_layers)),
        output_weights=_as_array(torch.stack([network.last[:, 0] for network in networks])),
        output_constants=_as_array(torch.stack([network.level[:, 0] for network in networks])),
    )


def _input_ranges(network: ResponseNetwork, is_watched: np.ndarray) -> np.ndarray:
    """Return each input's lowest and highest value in the log, and how far beyond them it is still familiar."""
    low = network.low.cpu().numpy()
    high = network.high.cpu().numpy()
    tolerances = _RANGE_TOLERANCE + np.where(
        np.isin(INPUTS, list(TRAIT_INPUTS)), _TRAIT_TOLERANCE * (high - low), 0
    )
    return np.array([low, high, np.where(is_watched, tolerances, np.inf)])


def _padded(ranges: np.ndarray, column_count: int) -> np.ndarray:
    """Return ``ranges`` [outcomes, 3, inputs] with zeros added, so that it has ``column_count`` columns."""
    return kernel_array(np.pad(ranges, [(0, 0), (0, 0), (0, column_count - ranges.shape[2])]), np.float32)


def _pack_members(weights: Tensor, biases: Tensor) -> Tensor:
    """Pack one layer of each ensemble member, from ``weights`` [members, inputs, outputs] and ``biases``.

    Compiled code reads a layer in blocks of ``NARROW_PANEL`` output units, and ``packed`` lays it out so.
    """
    layers = zip(weights, biases, strict=True)
    return torch.stack([packed(weight.T, bias[0], NARROW_PANEL) for weight, bias in layers])


def _visit_tables(
    simulator: Simulator, period: Period, options: EnvOptions, habits: Habits | None, empty_share: float
) -> VisitTables:
    """Tabulate the models of reading and of visits. Without ``habits``, only the articles' lengths are filled in.

    An article's *length* is what it adds to the logarithm of a reading time, in two parts: from its text, and from
    other readers' times. ``reading.cap`` is the most seconds that the log records. ``model.by_place`` has the log-odds
    of staying after a visit's first slate, its second and so on, and ``model.browsing`` has quantiles of the seconds
    between slates. The hazard of returning is ``by_hours_away``, in bins that start at ``HOURS_AWAY``, times
    ``by_hour_of_day``.
    """
    lengths = period.lengths
    empty = np.zeros(0)
    tables = VisitTables(
        habits=HabitTables(empty, empty, empty, empty, empty),
        reading_lengths=kernel_array(
            lengths if len(lengths) else np.zeros((len(simulator.catalogue), 2)), np.float64
        ),
        reading_noise=empty,
        reading_mean=0.0,
        max_reading_seconds=0.0,
        browsing_seconds=empty,
        stay_logits=empty,
        hazard_by_hours_away=empty,
        hazard_by_hour_of_day=empty,
        no_click_leaving=0.0,
        logged_share=1.0,
        clicked_odds=np.inf,
    )
    model = simulator.visits
    if not (habits and model):
        return tables
    if reading := simulator.reading:
        tables = tables._replace(
            reading_noise=kernel_array(reading.noise, np.float64),
            reading_mean=reading.mean.item(),
            max_reading_seconds=reading.cap.item(),
        )

    # A log without empty slates shows only the readers who clicked before they left. Its rates of staying and of
    # returning are divided by the probability of that, so that random slates give about the log's visits.
    no_click_leaving = options.no_click_leaving or 0.0
    logged_share = 1.0
    clicked_odds = np.inf
    if not simulator.response.has_empty_slates:
        assumed = simulator.replication.no_click_leaving if simulator.replication else NO_CLICK_LEAVING
        no_click_leaving = no_click_leaving or assumed
        logged_share = max(_MIN_LOGGED_SHARE, (1 - empty_share) / (1 - empty_share * (1 - no_click_leaving)))
        if simulator.replication and not options.no_click_leaving and empty_share:
            clicked_odds = (1 - empty_share) / empty_share
    mean_by_hour_of_day = model.by_hour_of_day.mean()
    bin_of_hour, _ = hazard_bins(last_slate_time=np.zeros(1), hours_away=np.arange(HOURS_AWAY[-1] + 1))
    return tables._replace(
        habits=_habit_tables(model, habits, logged_share),
        browsing_seconds=kernel_array(model.browsing, np.float64),
        stay_logits=kernel_array(model.by_place, np.float64),
        hazard_by_hours_away=mean_by_hour_of_day * model.by_hours_away[bin_of_hour],
        hazard_by_hour_of_day=model.by_hour_of_day / mean_by_hour_of_day,
        no_click_leaving=float(no_click_leaving),
        logged_share=float(logged_share),
        clicked_odds=float(clicked_odds),
    )


def _habit_tables(model: VisitModel, habits: Habits, logged_share: float) -> HabitTables:
    """Return each user's habits as numbers, with their long-run rate of visits.

    ``habits.levels`` indexes a flattened grid of ``STAY_LEVELS`` by ``RETURN_LEVELS``, which are a user's offsets to
    the log-odds of staying and to the log-hazard of returning. ``logged_share`` is the share of visits that the log
    would record, so the rate is divided by it.

    ``pace`` is what a user adds to the logarithm of each reading time, and ``spread`` is a factor on its noise.
    """
    stay_indices, return_indices = np.divmod(habits.levels, len(RETURN_LEVELS))
    return HabitTables(
        stay_level=STAY_LEVELS[stay_indices],
        return_level=RETURN_LEVELS[return_indices],
        pace=kernel_array(habits.pace, np.float64),
        spread=kernel_array(habits.spread, np.float64),
        visit_rate=visit_rates(model, habits) / logged_share,
    )


def visit_rates(model: VisitModel, habits: Habits) -> np.ndarray:
    """Return each user's visits an hour in the long run, as the log would record them."""
    return 1 / model.mean_hours_between_visits()[habits.levels % len(RETURN_LEVELS)]
