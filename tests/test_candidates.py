"""What an agent can be shown: candidates' features, scores as the action, who the user is, and fresh headlines."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import recbole_mindsim as rm
from recbole_mindsim import InputError, Policy
from recbole_mindsim.rl import feature_kernel
from recbole_mindsim.simulator.slates import unit


def make(mindsim, users=None, name="MINDSim-v0", **options):
    return (
        gym.make_vec(name, users, simulator=mindsim.path, **options)
        if users
        else gym.make(name, simulator=mindsim.path, **options)
    )


def test_the_features_are_what_a_plain_loop_finds_across_resets(mindsim):
    env = rm.CandidateFeatures(make(mindsim, episode_length=6))
    vectors = unit(env.unwrapped.news_vectors)
    categories = np.array(env.unwrapped.categories)
    for seed in range(3):
        seen = env.reset(seed=seed)[0]
        slates = []
        clicks = []
        by_slate = []
        latest = 0.1 * vectors[seen["history"]].sum(axis=0)
        for step in range(6):
            read = [news for news in seen["history"] if news] + clicks
            pool = seen["pool"]
            features = dict(zip(env.names["features"], seen["features"].T, strict=True))
            likeness = vectors[pool] @ unit(vectors[read].sum(axis=0))
            same = categories[pool][:, None] == categories
            shown = sum(
                0.9**age * same[:, articles].mean(axis=1) for age, articles in enumerate(slates[::-1])
            )
            dry = next((age for age, articles in enumerate(by_slate[::-1]) if len(articles)), step)
            match = likeness - 0.3 * np.log1p(seen["shown"])
            expected = {
                "likeness to the history and the clicks": likeness,
                "showings to this user": np.log1p(seen["shown"]),
                "its category's share of the history and the clicks": same[:, read].sum(axis=1)
                / (len(read) + 1),
                "recent showings of its category": np.log1p(shown),
                "likeness to the latest clicks": vectors[pool] @ unit(latest),
                "recent clicks on its category": np.log1p(
                    sum(
                        0.9**age * same[:, articles].sum(axis=1)
                        for age, articles in enumerate(by_slate[::-1])
                    )
                ),
                "recent slates crowded with its category": np.log1p(
                    sum(
                        0.9**age * count * (count - 1) / 100
                        for age, count in enumerate(
                            same[:, articles].sum(axis=1) for articles in slates[::-1]
                        )
                    )
                ),
            }
            for name, values in expected.items():
                np.testing.assert_allclose(features[name], values, atol=1e-5, err_msg=name)
            better = np.expm1(features["better matches of its category in the pool"]).round()
            above, level = (
                (same[:, pool] & (match > match[:, None] + slack)).sum(axis=1) for slack in (1e-5, -1e-5)
            )
            assert ((above <= better) & (better < level)).all() and features["age"].any()
            np.testing.assert_allclose(
                seen["user_features"][:7],
                [
                    1 - step / 6,
                    *np.log1p([len(read), step]),
                    len(clicks) / (step + 3),
                    *np.log1p([dry, step, 2 * step]),
                ],
                1e-5,
            )
            np.testing.assert_array_equal(seen["vectors"], env.unwrapped.news_vectors[pool])
            seen = env.step(np.argsort(-likeness)[:10])[0]
            by_slate.append(seen["slate"][seen["clicks"] > 0])
            latest = 0.7 ** len(by_slate[-1]) * latest + vectors[by_slate[-1]].sum(axis=0)
            slates = [*slates, seen["slate"]]
            clicks = clicks + seen["slate"][seen["clicks"] > 0].tolist()


@pytest.mark.parametrize("mode", ["vector_entry_point", "sync"])
def test_the_vector_forms_equal_the_single_ones(mindsim, mode):
    one = rm.ScoreAction(rm.CandidateFeatures(make(mindsim, episode_length=3, clock=True)))
    many = make(mindsim, 2, episode_length=3, clock=True, vectorization_mode=mode)
    many = rm.VectorCandidateFeatures(rm.VectorScoreAction(many))
    seen = one.reset(seed=4)[0]
    all_seen = many.reset(seed=4)[0]
    for step, scores in enumerate(np.random.default_rng(0).uniform(-1, 1, (6, 2, 100))):
        assert seen in one.observation_space and all_seen in many.observation_space
        for key, single_values in seen.items():
            np.testing.assert_allclose(all_seen[key][0], single_values, atol=1e-5, err_msg=key)
        best = seen["pool"][np.argsort(-scores[0])[:10]]
        seen = one.reset()[0] if step == 3 else one.step(scores[0])[0]
        all_seen = many.step(scores)[0]
        assert step == 3 or (seen["slate"] == best).all()
        if step == 1:
            all_seen = many.reset(options={"reset_mask": np.array([False, True])})[0]


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_the_wrappers_pass_gymnasiums_checks_and_refuse_what_cannot_work(mindsim):
    env = rm.ScoreAction(rm.CandidateFeatures(make(mindsim, user_number=True, hidden_state=True)))
    check_env(env, skip_render_check=True)
    for action, words in ((np.zeros(10), "shape"), (np.full(100, np.nan), "NaN")):
        with pytest.raises(InputError, match=words):
            env.step(action)
    with pytest.raises(InputError, match="NextStep"):
        rm.VectorCandidateFeatures(make(mindsim, 2, autoreset_mode="SameStep"))
    with pytest.raises(InputError, match="ClickSummary"):
        rm.CandidateFeatures(rm.ClickSummary(make(mindsim)))


def test_info_says_who_the_user_is_and_on_request_what_is_hidden(mindsim):
    assert make(mindsim, 2).reset(seed=0)[1] == {}
    options = {"user_source": "log", "split": "test", "episode_length": 2, "autoreset_mode": "SameStep"}
    env = make(mindsim, 600, "MINDSimLongTerm-v0", user_number=True, hidden_state=True, **options)
    seen, first = env.reset(seed=0)
    oracle = Policy("oracle", env)
    histories = {
        number: tuple(history) for number, history in zip(first["user_number"], seen["history"], strict=True)
    }
    assert 20 < len(histories) < 600 and list(map(histories.get, first["user_number"])) == list(
        map(tuple, seen["history"])
    )
    np.testing.assert_array_equal(oracle(seen)[:, 0], first["logits"].argmax(axis=1))
    assert env.step(oracle(seen))[4]["boredom"].any() and not first["boredom"].any()
    last = env.step(oracle(seen))[4]
    assert (last["final_info"]["user_number"] == first["user_number"]).all()
    assert (last["user_number"] != first["user_number"]).mean() > 0.9


@pytest.mark.parametrize("clock", [False, True])
def test_a_headline_is_in_every_pool_and_is_liked_as_its_words_are(mindsim, clock):
    plain = make(mindsim).unwrapped
    twin = 5
    other = next(
        number
        for number, category in enumerate(plain.categories)
        if category not in ("", plain.categories[5])
    )
    headlines = {plain.titles[twin]: "", plain.titles[other]: plain.categories[twin]}
    env = make(mindsim, 300, headlines=headlines, hidden_state=True, clock=clock)
    seen, info = env.reset(seed=0)
    unwrapped = env.unwrapped
    count = len(plain.titles)
    assert unwrapped.titles[count:] == tuple(headlines) and unwrapped.categories[count:] == 2 * (
        plain.categories[twin],
    )
    np.testing.assert_allclose(unwrapped.news_vectors[count:], plain.news_vectors[[twin, other]], atol=0.02)
    places = np.column_stack([np.nonzero(seen["pool"] == number)[1] for number in (count, count + 1)])
    assert places.shape == (300, 2)
    scores = unwrapped.episodes.readers.scores(np.arange(300), np.tile([twin, other], (300, 1)))
    simulator = unwrapped.episodes.simulator
    readers = unwrapped.episodes.readers
    tastes = readers.tables.replications.tastes[readers.records["replication"], readers.records["user"]]
    likings = (tastes + simulator.hidden.appeal_by_features.numpy()) @ simulator.features[count:].T
    expected = simulator.choice.levelled(
        simulator.choice.sharpness * torch.tensor(scores) + torch.tensor(likings)
    )
    logits = np.take_along_axis(info["logits"], places, axis=1)
    assert np.corrcoef(np.diff(logits)[:, 0], np.diff(expected)[:, 0])[0, 1] > 0.95
    assert env.step(np.tile(places, 5))[0]["clicks"][:, :2].any(axis=0).all()


@pytest.mark.parametrize(
    ("headlines", "words"),
    [
        ([" "], "headlines"),
        ([3], "headlines"),
        ({"A win": "sprot"}, "no category"),
        (list(map(str, range(101))), "100"),
        (list(map(str, range(51))), "pool_size of at least 102"),
    ],
)
def test_bad_headlines_are_refused(mindsim, headlines, words):
    with pytest.raises(InputError, match=words):
        make(mindsim, headlines=headlines)


def test_a_batch_that_is_too_large_for_the_cache_gets_its_vectors(mindsim):
    env = rm.VectorCandidateFeatures(make(mindsim, 700))
    seen = env.reset(seed=0)[0]
    assert seen["vectors"].size > feature_kernel._CACHED_FLOATS
    np.testing.assert_array_equal(seen["vectors"], env.unwrapped.news_vectors[seen["pool"]])
