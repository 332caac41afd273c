"""What is particular to a simulator that is built on a ranker, and to a ranker as a policy."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from logs import read
from own_models import Loud

import recbole_mindsim as rm
from recbole_mindsim.cli import main
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.traffic import Traffic
from recbole_mindsim.rl.ranker_policy import RankerChooser
from recbole_mindsim.rl.view import EnvView
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.entries import entries_of
from recbole_mindsim.studies.train import train_run

pytestmark = pytest.mark.xdist_group("ranker-simulators")


@pytest.fixture(scope="module")
def custom_run(world, quick, tmp_path_factory):
    return rm.train(Loud, world, tmp_path_factory.mktemp("run"), build_simulator=True, **quick)


@pytest.mark.usefixtures("small_fidelity_samples")
def test_an_own_class_has_to_be_named_and_then_serves_every_command(
    custom_run, mindsim, quick, tmp_path, capsys, monkeypatch
):
    # Fewer draws could not order the policies.
    monkeypatch.setattr("recbole_mindsim.studies.fidelity.decisions._DRAWS", 8000)
    for call in (
        lambda: gym.make("MINDSim-v0", simulator=custom_run.path),
        lambda: rm.simulate(custom_run.path, output=tmp_path / "none"),
        lambda: rm.fidelity(custom_run.path, output=tmp_path / "none"),
        lambda: rm.Policy(custom_run.path, gym.make("MINDSim-v0", simulator=mindsim.path)),
    ):
        with pytest.raises(rm.InputError, match="Name its class again"):
            call()
    flags = ["--model=own_models:Loud", f"--cache_dir={quick['cache_dir']}", "--show_progress=false"]
    main(
        [
            "simulate",
            f"--run={custom_run.path}",
            f"--policy={mindsim.path}",
            "--users=9",
            f"--output={tmp_path}/a",
            *flags,
        ]
    )
    main(
        [
            "simulate",
            f"--run={mindsim.path}",
            f"--policy={custom_run.path}",
            "--users=9",
            f"--output={tmp_path}/b",
            *flags,
        ]
    )
    main(["fidelity", f"--run={custom_run.path}", "--trained_policies=~", f"--output={tmp_path}/c", *flags])
    printed = capsys.readouterr().out
    assert (
        "\ndecisions     pass" in printed and "\nsecond_seed   pass" in printed and "realism" not in printed
    )
    with pytest.raises(rm.InputError, match="ablations are MINDSim's"):
        rm.fidelity(custom_run.path, model=Loud, ablations=True, output=tmp_path / "none")


def test_its_users_are_the_logged_ones_of_the_split(custom_run, world):
    env = gym.make_vec("MINDSim-v0", 50, simulator=custom_run.path, model=Loud, split="test")
    log = read(world)
    logged = {
        tuple(log.histories[reader][-5:]) for reader in log.reader[custom_run.training_split().rows("test")]
    }
    assert {tuple(history[history > 0]) for history in env.reset(seed=0)[0]["history"]} <= logged
    with pytest.raises(rm.InputError, match="no generated users"):
        gym.make("MINDSim-v0", simulator=custom_run.path, model=Loud, user_source="generated")


def test_a_comparison_builds_simulators_only_when_asked():
    asked, plain = (entries_of(["MINDSim", "FM"], given) for given in ({"build_simulator": True}, {}))
    assert [entry.settings.makes_simulator for entry in asked + plain] == [True, True, False, False]
    with pytest.raises(rm.InputError, match="needs ranking_only=false"):
        rm.train(build_simulator=True, ranking_only=True)


@pytest.mark.usefixtures("rough_fit")
def test_a_ranker_keeps_its_entity_vectors(mindsim, quick, tmp_path):
    split = mindsim.training_split()
    log = replace(split.log, entity_vectors={"Q1": np.float32([1, 2]), "Q2": np.float32([3, 4])})
    (entry,) = entries_of(["Random"], quick | {"build_simulator": True})
    run = train_run(entry.kind, entry.settings, Split(log, split.part), None, tmp_path)
    np.testing.assert_equal(
        load_simulator(run.path).catalogue.as_split().log.entity_vectors, log.entity_vectors
    )


def moments_of(env):
    return env.episodes.period.times[env.episodes.pools.state.records["moment"]]


def test_a_ranker_as_a_policy_gets_the_counts_of_the_last_24_hours(mindsim, quick, tmp_path):
    simulator = mindsim.path
    dataset = mindsim.dataset
    given = quick
    env = gym.make_vec("MINDSim-v0", 30, simulator=simulator, split="test", pool_size=20)
    pool = (observation := env.reset(seed=0)[0])["pool"]
    action = rm.Policy(rm.train("Popularity", dataset, tmp_path / "run", **given), env)(observation)
    shown, clicks, _ = Traffic(read(dataset)).of_lists(pool, moments_of(env))
    rates = (clicks + 1) / (shown + 25)
    np.testing.assert_allclose(
        np.take_along_axis(rates, action, axis=1), np.sort(rates)[:, :-11:-1], rtol=5e-3
    )


def test_a_ranker_with_context_gets_as_a_policy_the_signals_of_the_log_and_of_the_episode(
    mindsim, quick, tmp_path
):
    run = rm.train("MeanEmbedding", mindsim.dataset, tmp_path, context=True, **quick | {"epochs": 1})
    env = gym.make_vec("MINDSim-v0", 30, simulator=mindsim.path, split="test", turnover=0)
    env.reset(seed=0)
    observation = env.step(np.tile(np.arange(10), (30, 1)))[0]
    view = EnvView(env)
    clicks = observation["slate"] * observation["clicks"]
    context = RankerChooser(run, view)._signals(observation, observation["history"])
    expected = Traffic(read(mindsim.dataset)).appeal_signals(observation["pool"], moments_of(env))
    np.testing.assert_allclose(context[..., :7], expected, atol=0.005)
    np.testing.assert_array_equal(context[..., 7], observation["shown"] * (1 - context[..., 11]))
    np.testing.assert_array_equal(context[:, :, 13].any(axis=1), clicks.any(axis=1))
    assert rm.Policy(run, env)(observation).shape == (30, 10)
