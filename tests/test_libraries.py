"""``examples/libraries.py`` runs. What needs a library that the tests do not install is held to what that one asks."""

import runpy
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AutoresetMode

import recbole_mindsim as rm

pytestmark = pytest.mark.filterwarnings("ignore:.* is set to None")  # Minari asks for an author
EXAMPLES = runpy.run_path(Path(__file__).parents[1] / "examples" / "libraries.py")
AGENT = Path(__file__).with_name("release_2") / "stored" / "agent"


@pytest.mark.parametrize(
    ("name", "library", "result"),
    [
        ("dqn", "stable_baselines3", "400 steps"),
        ("action_masks", "sb3_contrib", "512 steps"),
        ("torchrl", "torchrl", "rollouts of (5,) and (4, 45)"),
        ("d3rlpy", "d3rlpy", "95 transitions"),
    ],
)
def test_an_example_runs(mindsim, name, library, result, monkeypatch):
    pytest.importorskip(library)
    monkeypatch.setenv("MINARI_DATASETS_PATH", ""), monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert EXAMPLES[name](mindsim.path) == result


def test_it_answers_as_torchrl_expects(mindsim):
    with pytest.raises(TypeError, match="unexpected keyword argument 'frameskip'"):
        gym.make("MINDSim-v0", simulator=mindsim.path, frameskip=1)
    assert gym.make_vec("MINDSim-v0", 2, simulator=mindsim.path).autoreset_mode == AutoresetMode.NEXT_STEP


def test_each_user_gets_their_own_row_of_a_wrappers_action_masks(mindsim):
    env = EXAMPLES["make_masked_env"](mindsim.path)
    env.reset()
    clicked = env.step(50 + np.arange(8))[1] > 0
    masks = np.stack(env.env_method("action_masks"))
    assert env.has_attr("action_masks") and not env.has_attr("nothing") and masks.shape == (8, 100)
    assert np.array_equal(~masks[:, 50:58], np.diag(~clicked))
    with pytest.raises(rm.InputError, match="slate_size=1"):
        rm.DiscreteAction(gym.make("MINDSim-v0", simulator=mindsim.path))


def test_minari_recovers_an_environment_with_a_path_and_vectors(mindsim, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    dataset = minari.load_dataset(EXAMPLES["collect_minari_dataset"](mindsim))
    env = dataset.recover_environment()
    episode = dataset[3]
    seen = [env.reset(seed=3)[0], *(env.step(action)[0] for action in episode.actions)]
    assert np.array_equal(seen, episode.observations) and env.spec.max_episode_steps


def test_an_agent_ranks_dataframes_as_it_does_its_first_observation(mindsim, quick):
    """Without counts, since the site's columns do not hold all of the simulator's."""
    env = gym.make_vec("MINDSim-v0", 20, simulator=mindsim.path, slate_size=3, user_source="log")
    env.episodes.readers.tables.traffic[:] = 0
    seen = env.reset(seed=0)[0]
    news = env.episodes.simulator.catalogue.news.to_pandas()

    def table(numbers):
        rows = news.iloc[numbers[numbers > 0] - 1][["title", "category"]].assign(item=numbers[numbers > 0])
        return rows.assign(user=numbers.nonzero()[0], request=numbers.nonzero()[0])

    zeros = dict.fromkeys(
        ["age_hours", "showings_1h", "clicks_1h", "showings_24h", "clicks_24h", "times_shown"], 0
    )
    agent = rm.AgentRecommender(AGENT, mindsim, cache_dir=quick["cache_dir"])
    candidates = table(seen["pool"]).assign(**zeros)
    history = table(seen["history"])
    slates = np.argsort(-agent.score(candidates, history).reshape(20, -1), axis=1)[:, :3]
    assert np.mean(slates == rm.Policy(AGENT, env)(seen)) > 0.9
    ragged = pd.concat(
        [candidates[:2], candidates[100:107].assign(title="A new story", item=list("abcdefg"))]
    )
    assert [len(set(part)) for part in np.split(agent.score(ragged, history[:0]), [2])] == [2, 7]
    with pytest.raises(rm.InputError, match="lacks the columns age_hours"):
        agent.score(candidates.drop(columns="age_hours"), history)
