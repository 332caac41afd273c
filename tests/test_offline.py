import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import recbole_mindsim as rm
from recbole_mindsim.rl.exploration import explore, slate_probabilities


@pytest.mark.parametrize(
    "options", [{"env": "MINDSimLongTerm-v0", "split": "test"}, {"history_length": 0, "slate_size": 4}]
)
def test_minari_loads_the_episodes_and_recovers_their_environment(mindsim, tmp_path, monkeypatch, options):
    given = options | {"episode_length": 5, "show_progress": False, "overwrite": True}
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    # So small a log cannot show that its generated users copy nobody, so their histories have to be asked for.
    rm.simulate(mindsim.path, 7, "content", tmp_path, minari=True, **given)
    assert not any(
        np.any(episode.observations.get("history")) for episode in minari.load_dataset("mindsim-v0")
    )
    rm.simulate(
        mindsim.path, 7, "content", tmp_path, exploration=0.2, minari=True, real_histories=True, **given
    )
    dataset = minari.load_dataset("mindsim-v0")
    table = pd.read_parquet(tmp_path / "trajectories.parquet")
    assert (dataset.total_episodes, dataset.total_steps) == (7, len(table))

    env = dataset.recover_environment()
    episode = dataset[0]
    seen = env.reset(seed=int(np.random.SeedSequence([2020, 0]).generate_state(1)[0]))[0]
    for step, action in enumerate(episode.actions):
        np.testing.assert_equal(seen, {key: values[step] for key, values in episode.observations.items()})
        seen, *outcome, _ = env.step(action)
        assert outcome == [episode.rewards[step], episode.terminations[step], episode.truncations[step]]
    np.testing.assert_equal(seen, {key: values[-1] for key, values in episode.observations.items()})
    np.testing.assert_array_equal(episode.infos["propensities"][1], table["propensities"][0])
    assert env.spec.id == options.get("env", "MINDSim-v0")

    rm.simulate(mindsim.path, 2, "content", tmp_path, **given)
    assert not (tmp_path / "minari").exists()


@given(st.lists(st.integers(0, 4), min_size=3, max_size=3), st.sampled_from([0, 0.1, 0.6, 1]))
def test_the_chances_of_a_slate_are_its_propensities_and_sum_to_one(wanted, chance):
    slates, propensities = explore(np.tile(wanted, (20, 1)), 5, chance, np.random.default_rng(0))
    np.testing.assert_allclose(slate_probabilities(slates, np.tile(wanted, (20, 1)), 5, chance), propensities)
    every = np.array(list(np.ndindex(5, 5, 5)))
    assert slate_probabilities(every, np.tile(wanted, (125, 1)), 5, chance).prod(
        axis=1
    ).sum() == pytest.approx(1)


def test_a_policy_gives_the_chances_of_anothers_slate(mindsim):
    env = gym.make("MINDSim-v0", simulator=mindsim.path)
    seen = env.reset(seed=0)[0]
    policy = rm.Policy("content", env, 0.2)
    with pytest.raises(rm.InputError, match="Call the policy"):
        policy.chances(np.arange(10))
    policy(seen)
    best = rm.Policy("content", env)(seen)
    np.testing.assert_allclose(policy.chances(best), 0.8 + 0.2 / np.arange(100, 90, -1))
    assert policy.chances(best[::-1])[0] == pytest.approx(0.2 / 100)
