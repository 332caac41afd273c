"""Forces an earlier release's slates and clicks on today's readers, and reads what they compute for those.

Nothing here depends on a random draw. ``release_2/plays.py`` describes the records.
"""

from unittest.mock import patch

import numpy as np
from release_2.plays import EMPTY_SHARE, HOURS_AWAY, NOISE_SHARES, READERS, quantile, read_record

from recbole_mindsim.core.by_reference import Reference
from recbole_mindsim.data.log import HOUR
from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.features.inputs import READER_INPUTS
from recbole_mindsim.model.layers.response_network import network_outputs
from recbole_mindsim.simulator import sampling
from recbole_mindsim.simulator.kernel.choice import STOP, choose_for_all
from recbole_mindsim.simulator.kernel.readers import AFTER_CLICKS, BEFORE_CLICKS, respond
from recbole_mindsim.simulator.users.transformer_state import no_transformer_state

PROBABILITY_TOLERANCE = 1e-5
RELATIVE_TOLERANCE = 1e-5
"""This is for times, rates and hazards."""


def force_clicks(readers, times, candidates, click_order):
    """Show all ``readers`` their ``candidates`` at ``times``, and make them click in ``click_order``.

    Return each position's probability of being the next click, as [readers, earlier clicks, positions]. It is 0 for
    more earlier clicks than the reader made. Also return the inputs from which each reader's next request was drawn.
    """
    rows = np.arange(len(candidates))
    readers.records["now"] = times
    readers.state.candidates[:] = candidates
    compiled_probabilities = _compiled_first_click_probabilities(readers)
    probabilities = np.zeros((*click_order.shape, click_order.shape[1]), np.float32)

    def choose_as_forced(step_keys, turn, slates, logits, stop_logits, link, _probabilities, positions):
        choosing = click_order.max(axis=1) >= turn
        next_click_probabilities = np.zeros(slates.shape, np.float32)
        # The sampler writes its probabilities only at turn 0. Otherwise the turn only picks the random draws.
        choose_for_all(step_keys, 0, slates, logits, stop_logits, link, next_click_probabilities, positions)
        probabilities[choosing, turn] = next_click_probabilities
        is_next = click_order[choosing] == turn + 1
        positions[:] = np.where(is_next.any(axis=1), is_next.argmax(axis=1), STOP)

    no_transformer = no_transformer_state()
    with patch.object(sampling, "choose_for_all", choose_as_forced):
        readers.click_in_python(
            rows, candidates["article"], lambda: _run_phase(readers, no_transformer, BEFORE_CLICKS, rows)
        )
    reader_inputs = []
    for row in rows:  # one at a time, because all readers share the buffer for their inputs
        _run_phase(readers, no_transformer, AFTER_CLICKS, np.array([row]))
        reader_inputs.append(readers.scratch(0).fields.reader_inputs[: len(READER_INPUTS)].copy())
    readers.grow_caches(readers.transformer.token_counts.max(initial=0))
    np.testing.assert_array_equal(readers.state.click_order, click_order)
    if compiled_probabilities is not None:
        np.testing.assert_allclose(compiled_probabilities, probabilities[:, 0], rtol=0, atol=1e-6)
    return probabilities, np.array(reader_inputs)


def _compiled_first_click_probabilities(readers):
    """Return what the compiled step gives MINDSim's users for their candidates, or None for another user model.

    That step also draws clicks and lets the transformer read them, which is undone here.
    """
    transformer = readers.transformer
    if not len(transformer.queries):
        return None
    token_counts = transformer.token_counts.copy()
    encoder_sums = transformer.encoder_sums.copy()
    rows = np.arange(len(token_counts))
    _run_phase(readers, transformer, BEFORE_CLICKS, rows)
    transformer.token_counts[:] = token_counts
    transformer.encoder_sums[:] = encoder_sums
    readers.users.read(rows, np.zeros((len(rows), 0), np.int32))  # this computes the queries again
    return readers.state.first_click_probabilities.copy()


def _run_phase(readers, transformer, phase, rows):
    references = Reference(readers.tables), Reference(readers.state), Reference(transformer)
    respond(*references, readers.scratch(0), rows, phase, 0, len(rows))


def assert_gives_the_recorded_values(play):
    """Force the situations of ``play`` on today's environment, and compare the values and the policy's slates."""
    record = read_record(play)
    with patch("recbole_mindsim.rl.env.share_of_empty_slates", return_value=EMPTY_SHARE):
        env, policy = play.make(READERS)
    env.reset(seed=0)
    episodes = env.unwrapped.episodes
    readers = episodes.readers
    visits = readers.tables.visits
    assert readers.has_habits == ("stay_probability" in record)
    rows = np.arange(READERS)
    readers.start(rows, record["user"][0], np.inf)
    readers.records["replication"] = record["replication"][0]
    noise_quantiles = visits.reading_noise.copy()
    shown_at = np.zeros((READERS, len(episodes.simulator.catalogue)))

    for number, share in enumerate(NOISE_SHARES):
        step = {key: array[number] for key, array in record.items()}
        times = _force_situation(episodes, step, number)
        if len(noise_quantiles):
            visits.reading_noise[:] = quantile(noise_quantiles, share)
        np.testing.assert_array_equal(policy(episodes.observe()), step["action"])

        candidates = np.take_along_axis(episodes.pool_candidates(rows), step["action"], axis=1)
        shown = rows[:, None], candidates["article"]
        candidates["seconds_since_shown"] = times[:, None] - shown_at[shown]
        shown_at[shown] = times[:, None]
        probabilities, reader_inputs = force_clicks(readers, times, candidates, step["click_order"])
        np.testing.assert_allclose(
            probabilities, step["click_probabilities"], rtol=0, atol=PROBABILITY_TOLERANCE
        )
        if readers.has_habits:
            for key, values in _visit_values(readers, reader_inputs, step["slates_in_visit"], share).items():
                np.testing.assert_allclose(values, step[key], rtol=RELATIVE_TOLERANCE, err_msg=key)


def _force_situation(episodes, step, number):
    """Give the readers the recorded pools and clocks of their slate ``number``, from 0, and return their times."""
    period = episodes.period
    cells = step["moment"][:, None], step["columns"]
    np.testing.assert_array_equal(period.news[cells], step["pool"])
    np.testing.assert_allclose(period.weights[cells], step["pool_weights"], rtol=RELATIVE_TOLERANCE)
    pools = episodes.pools.state
    pools.records["moment"] = step["moment"]
    pools.columns[:] = step["columns"]
    pools.articles[:] = step["pool"]
    pools.times_shown[:] = step["times_shown"]

    records = episodes.readers.records
    if episodes.options.follows_clock:
        records["now"] = step["time"]
        records["end"] = step["end"]
        records["slates_in_visit"] = step["slates_in_visit"]
    else:  # the time is no draw then, but follows from what the simulator stored
        records["now"] = period.times[step["moment"]] + number * episodes.rules.slate_seconds
    return records["now"].copy()


def _visit_values(readers, reader_inputs, earlier_slates_in_visit, noise_share):
    """Return the reading times of the last slates, and the distributions from which the next requests were drawn.

    The compiled step keeps no probability of staying and no hazard, so those are put together from its tables.
    """
    visits = readers.tables.visits
    response = readers.simulator.response
    records = readers.records
    users = records["user"]
    member_index = readers.responses, np.arange(len(records))
    staying = network_outputs(response.staying, reader_inputs)[member_index]
    returning = network_outputs(response.returning, reader_inputs)[member_index]

    has_clicked = records["click_count"] > 0
    slate_number = earlier_slates_in_visit + (has_clicked | readers.tables.has_empty_slates)
    base_logits = visits.stay_logits[np.clip(slate_number, 1, len(visits.stay_logits)) - 1]
    stay_logits = visits.habits.stay_level[users] + base_logits + staying
    stay_probability = 1 / (1 + np.exp(-stay_logits)) / visits.logged_share
    if visits.no_click_leaving:
        stay_probability[~has_clicked] = 1 - visits.no_click_leaving

    first_hours = np.floor((records["time"] + VISIT_GAP) / HOUR + 0.5).astype(int)
    by_hour_of_day = visits.hazard_by_hour_of_day[(first_hours[:, None] + HOURS_AWAY) % 24]
    by_hours_away = visits.hazard_by_hours_away.take(HOURS_AWAY, mode="clip")
    factors = np.exp(visits.habits.return_level[users] + returning) / visits.logged_share
    return {
        "seconds": readers.state.seconds * readers.state.clicks,
        "stay_probability": stay_probability,
        "return_hazards": factors[:, None] * by_hours_away * by_hour_of_day,
        "visit_rate": visits.habits.visit_rate[users],
        "browsing_seconds": quantile(visits.browsing_seconds, noise_share),
    }
