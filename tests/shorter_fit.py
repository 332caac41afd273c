"""Makes every simulator of this process quick to fit.

A simulator is then fitted on fewer slates, in fewer steps and in fewer chunks of time, and its networks stop sooner.
"""

from contextlib import contextmanager

import pytest

from recbole_mindsim.simulator import fit_logging_policy
from recbole_mindsim.simulator.reader import filtering, fit_choice, fit_response, smoothing
from recbole_mindsim.simulator.users import generation
from recbole_mindsim.studies.fidelity import clicks, decisions, exploits, likeness, optimiser
from recbole_mindsim.studies.train import simulator_for

SHORTER_FIT = {
    (fit_response, "_PATIENCE"): 1,
    (fit_choice, "_SLATES"): 4000,
    (fit_choice, "_LBFGS_STEPS"): 25,
    (smoothing, "_FITTING_ROUNDS"): 2,
    (smoothing, "_FITTING_STEPS"): 12,
    (smoothing, "_SMOOTHING_ROUNDS"): 2,
    (smoothing, "_REFITTING_ROUNDS"): 2,
    (filtering, "_MOST_CHUNKS"): 15,
    (fit_logging_policy, "_TRAINING_CASES"): 100,
    (fit_logging_policy, "_TEST_CASES"): 30,
    (fit_logging_policy, "_STEPS"): 8,
}
WHOLE_FIT = {(module, name): getattr(module, name) for module, name in SHORTER_FIT}
"""These are the values that users get."""
WHOLE_FIT_OF_STATES = {
    (smoothing, name): WHOLE_FIT[smoothing, name]
    for name in ("_FITTING_ROUNDS", "_REFITTING_ROUNDS", "_FITTING_STEPS")
}
"""This is for a simulator whose figures are judged. If that fit stops early, the click rate comes out too low."""

ROUGH_FIT_OF_CLICKS = {
    (fit_choice, "_SLATES"): 1000,
    (fit_choice, "_MOST_SLATES"): 1000,
    (fit_choice, "_LBFGS_STEPS"): 8,
    (smoothing, "_FITTING_ROUNDS"): 1,
    (smoothing, "_FITTING_STEPS"): 6,
    (smoothing, "_SMOOTHING_ROUNDS"): 1,
    (smoothing, "_SMOOTHING_STEPS"): 3,
    (smoothing, "_REFITTING_ROUNDS"): 1,
    (filtering, "_MOST_CHUNKS"): 5,
}
"""This is for tests that judge another outcome than the clicks."""
ROUGH_FIT = {
    **SHORTER_FIT,
    **ROUGH_FIT_OF_CLICKS,
    (fit_response, "_ROUNDS"): 1,
    (fit_response, "_FEWEST_STEPS"): 10,
    (generation, "_CALIBRATION_ROUNDS"): 1,
}
"""This still runs every stage. It is for tests that need a simulator, and do not judge how well it fits."""

SMALL_FIDELITY_SAMPLES = {
    (clicks, "_SLATES"): 3000,
    (decisions, "_DRAWS"): 2000,
    (exploits, "_USERS"): 500,
    (likeness, "_DRAWN"): 50,
    (likeness, "_SMALL_SAMPLE_REPLICATIONS"): 4,
    (optimiser, "_USERS"): 48,
    (optimiser, "_ROUNDS"): 1,
}
"""With these, ``fidelity`` runs every check, but cannot be relied on to find a small flaw."""


def shorten_fits(limits, set_attribute=setattr):
    for (module, name), value in limits.items():
        set_attribute(module, name, value)


@contextmanager
def fitting_with(limits):
    """This is for where there is no ``monkeypatch``, as in a fixture that several tests share."""
    with pytest.MonkeyPatch.context() as patched:
        shorten_fits(limits, patched.setattr)
        yield


def rough_simulator_for(*arguments):
    """This is for a Ray worker, which has none of the tests' fixtures."""
    with fitting_with(ROUGH_FIT):
        return simulator_for(*arguments)
