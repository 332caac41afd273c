import itertools

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from logs import read

import recbole_mindsim as rm
from recbole_mindsim.cli import main


def test_the_log_the_trajectories_and_the_figures_agree(mindsim, quick, tmp_path, monkeypatch):
    monkeypatch.setattr("recbole_mindsim.rl.rollout._MAX_RECORDED_CANDIDATES", 100_000)  # three groups
    summary = rm.simulate(
        mindsim.path, 120, "content", tmp_path / "sim", exploration=0.2, env="MINDSimLongTerm-v0"
    )
    log = read(tmp_path / "sim")
    steps = pd.read_parquet(tmp_path / "sim" / "trajectories.parquet")
    assert log.synthetic and len(log.user_ids) == steps.user.nunique() == 120
    np.testing.assert_array_equal(log.candidates.values, np.concatenate(steps.slate))
    np.testing.assert_array_equal(log.labels.values, np.concatenate(steps.clicks))
    assert (steps.terminated | steps.truncated).tolist() == (steps.user != steps.user.shift(-1)).tolist()
    for row in steps.itertuples():
        assert row.pool[row.action].tolist() == row.slate.tolist()
        assert log.histories[log.reader[row.Index]][-5:].tolist() == row.history[row.history > 0].tolist()

    vectors = gym.make("MINDSim-v0", simulator=mindsim.path).unwrapped.news_vectors / 4
    pairs = [
        1 - vectors[a] @ vectors[b] for slate in steps.slate for a, b in itertools.combinations(slate, 2)
    ]
    distinct = (
        steps.groupby("user")[["slate", "pool"]]
        .agg(lambda lists: len(set(np.concatenate(lists.tolist()))))
        .sum()
    )
    expected = {
        "clicks_per_slate": steps.reward.mean(),
        "return_per_episode": steps.reward.sum() / 120,
        "diversity": np.mean(pairs),
        "coverage": distinct.slate / distinct.pool,
    }
    for key, value in expected.items():
        assert summary[key]["low"] < value < summary[key]["high"]
        assert summary[key]["value"] == pytest.approx(value, abs=1e-4)
    assert rm.train(
        "MeanEmbedding",
        tmp_path / "sim",
        tmp_path / "run",
        **quick,
        valid_start="2024-01-04",
        test_start="2024-01-05",
    )


def test_a_trained_run_is_a_policy_and_beats_random(mindsim, quick, tmp_path):
    earned = [
        rm.simulate(mindsim.path, 300, policy, tmp_path / str(n), cache_dir=quick["cache_dir"])[
            "clicks_per_slate"
        ]
        for n, policy in enumerate(["random", mindsim.path])
    ]
    assert earned[1]["low"] > earned[0]["high"]


def test_a_policy_serves_the_single_environment_too(mindsim):
    env = gym.make("MINDSim-v0", simulator=mindsim.path)
    for name in (
        "random",
        "popular",
        "content",
        "oracle",
        lambda observation: observation["shown"].argsort()[:10],
    ):
        policy = rm.Policy(name, env, exploration=0.1)
        observation, _ = env.reset(seed=0)
        assert len(set(policy(observation))) == 10 == len(policy.propensities)


def test_the_command_prints_intervals_and_names_a_wrong_policy(mindsim, tmp_path, capsys):
    arguments = [
        "simulate",
        f"--run={mindsim.path}",
        "--users=5",
        "--user_source=log",
        f"--output={tmp_path}/out",
    ]
    with pytest.raises(SystemExit, match='Did you mean "oracle"'):
        main([*arguments, "--policy=orcale"])
    assert not (tmp_path / "out").exists()
    main(arguments)
    assert "clicks per slate" in capsys.readouterr().out
