"""Writes ``stored/plays.npz``: the probabilities, reading times and hazards that commit b817573 computes.

It runs against that commit alone, from the folder ``tests``. Never record with later code to make a test pass.

    PYTHONPATH=CHECKOUT_OF_b817573 python -m release_2.record
"""

from pathlib import Path
from unittest.mock import patch

import numpy as np
from recbole_mindsim.model.behaviour.visits import slate_features
from recbole_mindsim.simulator.reference import ReferenceUser
from release_2.plays import EMPTY_SHARE, HOURS_AWAY, PLAYS_OF_RELEASE_2, write_records
from release_2.stored_settings import INPUTS


def visit_values(episodes, before, noise):
    """Return the last step's reading times, probabilities of staying and hazards of returning."""
    visits = episodes.simulator.visits
    reading = episodes.simulator.reading
    clock = episodes.clock
    clicks = episodes.state["clicks"]
    click_counts = clicks.sum(axis=1)
    stay_level, return_level, pace, spread, _ = clock.traits[before["user"]].T
    lengths = clock.lengths[episodes.state["slate"]]  # [readers, positions, 2]
    clicked_lengths = (lengths * clicks[..., None]).sum(axis=1)
    stepped = episodes.records["stepped"]

    seconds = np.zeros(clicks.shape)
    if reading:
        seconds = clicks * reading.seconds(pace[:, None], lengths.sum(axis=2), spread[:, None] * noise)
    np.testing.assert_allclose(seconds.sum(axis=1)[stepped], episodes.records["seconds"][stepped])

    slate_number = np.maximum(before["place"] + ((click_counts > 0) | clock.has_empty_slates), 1)
    features = slate_features(click_counts, clicked_lengths, click_counts * spread * noise)
    stay_logits = visits.stay_logits(stay_level, slate_number, features)
    stay_probability = 1 / (1 + np.exp(-stay_logits)) / clock.reaches_click
    if clock.no_click_leaving:
        stay_probability[click_counts == 0] = 1 - clock.no_click_leaving

    visit_sums = before["visit"] + np.column_stack([click_counts, clicked_lengths])
    factors = np.exp(return_level) * visits.return_factors(visit_sums) / clock.reaches_click
    return {
        "seconds": seconds,
        "stay_probability": stay_probability,
        "return_hazards": factors[:, None] * visits.hazards(before["now"][:, None], HOURS_AWAY),
    }


if __name__ == "__main__":
    stored = Path(__file__).resolve().with_name("stored")
    with patch("recbole_mindsim.simulator.episodes._share_of_empty_slates", return_value=EMPTY_SHARE):
        write_records(
            stored, INPUTS, PLAYS_OF_RELEASE_2, lambda episodes: episodes._state, visit_values, ReferenceUser
        )
