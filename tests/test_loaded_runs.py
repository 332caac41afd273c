"""A loaded run works wherever its folder does, and a simulator is the same before and after it is saved."""

import gymnasium as gym
import numpy as np
import pytest
from own_models import Loud

import recbole_mindsim as rm
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.rl.rollout import roll_out
from recbole_mindsim.runs.fit import fit_model
from recbole_mindsim.simulator.fit import fit_simulator

pytestmark = pytest.mark.usefixtures("rough_fit")

QUIET = {"show_progress": False, "episode_length": 3}


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_it_stands_for_its_folder_and_brings_its_own_class(world, quick, monkeypatch):
    monkeypatch.setattr("recbole_mindsim.rl.training._VALID_USERS", 10)
    run = rm.train(Loud, world, "loud", build_simulator=True, **quick)
    by_path = rm.simulate("loud", 5, "loud", "a", model=Loud, **QUIET)
    assert rm.simulate(run, 5, run, "b", **QUIET) == by_path | {"output": "b"}
    assert gym.make("MINDSim-v0", simulator=run).reset(seed=0)[0]["pool"].all()
    assert rm.compare(run, ["random", run], 5, **QUIET)["policies"] == ["random", "loud"]
    assert rm.agent(run, "linucb", steps=1, pool_size=20, **QUIET)["trained_on"] == world.name
    assert rm.predict(run, world)["model"] == rm.load(run).kind.name == "Loud"


def test_it_supplies_simulated_users(mindsim, world, quick):
    assert rm.train("FM", world, simulator=mindsim, simulated_users=3, **quick).result["simulated_users"] == 3


@pytest.mark.parametrize("model", ["MINDSim", "FM"])
def test_a_simulator_is_fitted_without_files_and_plays_as_its_saved_form(
    model, world, quick_mindsim, tmp_path
):
    kind = find_model(model)
    settings = kind.settings(
        {key: quick_mindsim[key] for key in quick_mindsim.keys() & kind.cls.schema().model_fields}
    )
    saved = rm.train(model, world, "run", **dict(settings) | {"build_simulator": True})
    fit = fit_model(kind, settings, saved.training_split(), tmp_path / "work")
    fitted = fit_simulator(fit, fit.data)
    steps = []
    for simulator in (fitted, saved):
        env = gym.make_vec("MINDSim-v0", 20, simulator=simulator, click_probabilities=True)
        steps.append(roll_out(env, rm.Policy("oracle", env), 0).steps)
    np.testing.assert_equal(*steps)
