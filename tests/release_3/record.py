"""Writes ``stored/plays.npz``: the probabilities, reading times and hazards that commit 3709d7a computes.

It runs against that commit alone, from the folder ``tests``. Never record with later code to make a test pass.

    PYTHONPATH=CHECKOUT_OF_3709d7a python -m release_3.record
"""

from pathlib import Path

import numpy as np
from recbole_mindsim.model.behaviour.response import responses
from recbole_mindsim.simulator.reference import ReferenceUser
from release_2.plays import HOURS_AWAY, PLAYS_OF_RELEASE_3, write_records
from release_3.stored_settings import INPUTS


def visit_values(episodes, before, _noise):
    """Return the last step's reading times, probabilities of staying and hazards of returning."""
    visits = episodes.simulator.visits
    response = episodes.simulator.response
    state = episodes.arrays
    assert response.has_empty_slates  # so every slate counts, and no rate is divided
    stay_level, return_level = episodes.clock.traits[before["user"], :2].T
    member_index = before["response"], np.arange(len(before))
    staying = responses(response.staying, state.reader)[member_index]
    returning = responses(response.returning, state.reader)[member_index]
    stay_logits = stay_level + visits.by_place[visits.place_bins(before["place"] + 1)] + staying
    factors = np.exp(return_level + returning)
    return {
        "seconds": state.seconds * state.clicks,
        "stay_probability": 1 / (1 + np.exp(-stay_logits)),
        "return_hazards": factors[:, None] * visits.hazards(before["now"][:, None], HOURS_AWAY),
    }


if __name__ == "__main__":
    stored = Path(__file__).resolve().with_name("stored")
    write_records(
        stored, INPUTS, PLAYS_OF_RELEASE_3, lambda episodes: episodes.arrays, visit_values, ReferenceUser
    )
