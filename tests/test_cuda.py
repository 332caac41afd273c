"""Each path that reaches a GPU, against the CPU. ``pytest --cuda tests/test_cuda.py`` runs these."""

import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch

import recbole_mindsim as rm
from recbole_mindsim.core.bundled import names_in
from recbole_mindsim.core.resolve import model_properties
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.rl import training
from recbole_mindsim.studies.fidelity import exploits, optimiser

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU, and pytest --cuda")

DEVICE = "cuda"
SMALL = {"pool_size": 20, "slate_size": 4}
MINDSIM = {"history_epochs": 1, "gan_steps": 20}
RANKERS = {name: (name, {}) for name in names_in("model")} | {
    f"{name}-own": (name, {"news_encoder": "own"})
    for name in names_in("model")
    if "news_encoder" in model_properties(name)
}
RANKERS |= {
    "MINDSim": ("MINDSim", MINDSIM | {"ranking_only": True, "context": True}),
    "FM-finetuned": ("FM", {"finetune_steps": 3, "popularity": True}),
}


def scores_of(run):
    model, data = run.restore(run.training_split())
    return score_impressions(model, data.part("test")).values


@pytest.mark.parametrize("case", RANKERS)
def test_a_ranker_trains_on_cuda_and_scores_the_same_on_a_cpu(case, world, quick, tmp_path):
    name, settings = RANKERS[case]
    run = rm.train(name, world, tmp_path / "run", **quick | settings | {"epochs": 1})
    assert run.result["device"] == DEVICE
    np.testing.assert_allclose(scores_of(run), scores_of(rm.load(run.path, use_gpu=False)), 2e-3, 2e-3)


@pytest.fixture(scope="module", params=["MINDSim", "FM"])
def run(request, quick, tmp_path_factory):
    """A simulator of the bundled synthetic log, which has visits, trained on CUDA."""
    settings = MINDSIM if request.param == "MINDSim" else {"build_simulator": True, "popularity": True}
    return rm.train(request.param, output=tmp_path_factory.mktemp("run"), **quick | settings | {"epochs": 1})


@pytest.mark.parametrize("name", ["MINDSim-v0", "MINDSimLongTerm-v0", "MINDSimVisits-v0"])
def test_an_environment_on_cuda_plays_as_on_a_cpu(run, name):
    def play(device):
        env = gym.make_vec(name, 200, simulator=run.path, device=device, click_probabilities=True, **SMALL)
        policy = rm.Policy("oracle", env)
        observation, _ = env.reset(seed=0)
        clicks = []
        for _ in range(10):
            observation, *_ = env.step(policy(observation))
            clicks.append(observation["clicks"])
        return np.stack(clicks)

    cpu_clicks = play("cpu")
    assert cpu_clicks.any()
    assert np.mean((play(DEVICE) == cpu_clicks).all(axis=(0, 2))) > 0.95  # rounding may turn a draw


def test_the_commands_that_play_give_a_cpus_figures_on_cuda(run, tmp_path):
    def clicks(device):
        options = SMALL | {"device": device, "show_progress": False}
        site = rm.compare(
            run, ["popular", run.path], 300, days=1, output=tmp_path / device / "site", **options
        )
        log = rm.simulate(run, 300, policy="content", output=tmp_path / device / "log", **options)
        return [
            *site.table.query("figure == 'clicks' and segment == 'all'")["mean"],
            log["clicks_per_slate"]["value"],
        ]

    np.testing.assert_allclose(clicks(DEVICE), clicks("cpu"), rtol=0.1)


def test_an_agent_trains_in_a_simulator_on_cuda(run, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_VALID_USERS", 100)
    result = rm.agent(run, "ppo", output=tmp_path, steps=1, device=DEVICE, show_progress=False, **SMALL)
    assert result["curve"][-1]["steps"] > 0


def test_fidelity_checks_a_simulator_on_cuda(run, tmp_path, monkeypatch):
    monkeypatch.setattr(optimiser, "_USERS", 192)
    monkeypatch.setattr(exploits, "_USERS", 500)
    report = rm.fidelity(run, output=tmp_path, trained_policies=["FM"], second_seed=False)
    assert report["verdicts"]["decisions"]["outcome"] != "fail"


def test_simulated_users_join_a_training_on_cuda(run, quick, tmp_path):
    settings = quick | {"epochs": 1}
    augmented = rm.train("SASRec", output=tmp_path, simulator=run.path, simulated_users=50, **settings)
    assert augmented.result["device"] == DEVICE
    assert 0 <= augmented.result["simulated_weight"] <= 1


def test_a_loaded_run_answers_the_same_on_both(run):
    def answers(loaded):
        users = loaded.user_vectors()
        titles = loaded.training_split().log.news["title"].to_pylist()
        ranked = loaded.recommend(titles[:3], ["A new headline", *titles[3:9]])
        top = loaded.top_k(list(users.index[:5]))
        return np.r_[users.to_numpy().ravel(), top["score"], [score for _, score in ranked]]

    np.testing.assert_allclose(answers(run), answers(rm.load(run.path, use_gpu=False)), 2e-3, 2e-3)


def test_recboles_own_entry_trains_in_float16(world, quick, tmp_path):
    rm.convert(world, tmp_path / "news")
    float16 = {"enable_amp": True, "enable_scaler": True}
    options = quick | MINDSIM | float16 | {"data_path": ".", "ranking_only": True}
    code = f"""
import recbole_mindsim; recbole_mindsim.register()
from recbole.quick_start import run_recbole
for name in ("MINDSim", "CAUM", "NRMS", "NewsSASRec"):
    print(run_recbole(name, "news", config_dict={options!r})["test_result"]["auc"])
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert [float(auc) > 0.55 for auc in printed.split()] == [True] * 4


def test_two_ray_workers_share_the_gpu(world, quick, tmp_path):
    rm.benchmark(["FM", "BPR"], 1, world, tmp_path, ray_workers=2, **quick)
    devices = {json.loads(path.read_text())["device"] for path in tmp_path.glob("runs/**/result.json")}
    assert devices == {DEVICE}
