"""Recommenders as people write them are judged rightly, or refused."""

import functools
import json
import shutil
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

import recbole_mindsim as rm

STORED = Path(__file__).with_name("release_3") / "stored"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(STORED / "simulator", tmp_path / "simulator")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("recbole_mindsim.studies.compare.command.write_report", lambda *_: None)  # it is slow


def compare(*policies, **settings):
    given = {"days": 0.5, "retrain_hours": 2, "pool_size": 12, "slate_size": 3, "show_progress": False}
    return rm.compare("simulator", list(policies), 60, **given | settings)


def assert_judged_alike(*policies):
    """The policy ``random`` shows that the figures can differ."""
    table = compare(*policies, "random").table.dropna(subset="difference")
    differs = table.groupby("policy", sort=False).difference.any()
    assert differs.tolist() == [False] * len(policies) + [True]


def newest(candidates, history, weight=1.0):
    return -weight * candidates.age_hours


def by_sections(candidates, history):
    read = history.groupby(["user", "category"]).size().rename("read").reset_index()
    rows = candidates.merge(read, how="left")
    return (rows.read.fillna(0) + 0.5) / (1 + rows.times_shown)


class Learner:
    """It shows what has been clicked, and looks that up through whatever ``wrap`` makes of it."""

    def __init__(self, wrap=lambda self: self.count):
        self.clicks = Counter()
        self.lookup = wrap(self)

    def count(self, item):
        return self.clicks[item]

    def learn(self, events):
        self.clicks.update(events.item[events.clicked == 1])

    def score(self, candidates, history):
        return [self.lookup(item) or 0 for item in candidates.item]


class CallableLearner:
    def __init__(self):
        self.inner = Learner()

    def learn(self, events):
        self.inner.learn(events)

    def __call__(self, candidates, history):
        return self.inner.score(candidates, history)


def test_an_object_whose_functions_refer_to_it_learns_as_its_class_does():
    objects = [
        Learner(lambda self: lambda item: self.clicks[item]),
        Learner(lambda self: lambda item, clicks=self.clicks: clicks[item]),
        Learner(lambda self: functools.partial(lambda key, item: key(item), lambda item: self.count(item))),
        Learner(lambda self: self.clicks.get),
    ]
    assert_judged_alike(Learner, *objects)
    assert not any(learner.clicks for learner in objects)


def test_a_callable_object_and_a_partial_of_a_class_learn_too():
    assert_judged_alike(Learner, CallableLearner(), functools.partial(Learner))


def learner_in_a_closure():
    clicks = Counter()

    def learn(events):
        nonlocal clicks
        clicks = clicks + Counter(events.item[events.clicked == 1])

    def score(candidates, history):
        return [clicks[item] for item in candidates.item]

    score.learn = learn
    return score


def test_a_closure_and_a_partial_of_a_method_learn_apart_on_each_site():
    closure = learner_in_a_closure()
    assert_judged_alike(Learner, closure, closure, functools.partial(Learner().score))


def test_the_order_is_checked_with_the_real_logs_ids(mindsim):
    known_users = set(mindsim.training_split().log.user_ids.to_pylist())

    def needs_known_users(rows, history):
        assert set(rows.user) <= known_users
        return rows.sort_values("item").age_hours.to_numpy()

    with pytest.raises(rm.InputError, match="another order"):
        rm.compare(mindsim, ["random", needs_known_users], 20, days=0.5, show_progress=False)


def test_an_object_that_cannot_be_copied_apart_is_refused():
    with pytest.raises(rm.InputError, match=r"pass its class.*reading the original"):
        compare("random", Learner(lambda self: functools.lru_cache(0)(self.count)))


def test_any_callable_of_two_arguments_is_a_recommender_and_may_return_a_tensor():
    def decorated(function):
        return lambda *arguments, **keywords: function(*arguments, **keywords)

    class Network(torch.nn.Linear):
        def forward(self, candidates, history):
            return -torch.tensor(candidates.age_hours.to_numpy()) * (1 + 0 * self.weight[0, 0])

    assert_judged_alike(
        newest,
        functools.partial(newest, weight=2),
        decorated(newest),
        functools.wraps(newest)(decorated(newest)),
        lambda candidates, history=None: newest(candidates, history),
        Network(1, 1),
    )


def test_a_function_may_return_a_tensor_with_gradients():
    def with_gradients(candidates, history):
        return -torch.tensor(candidates.age_hours.to_numpy(), requires_grad=True)

    assert_judged_alike(newest, with_gradients)


def test_exploration_is_a_lever_of_edited_too():
    assert_judged_alike("popular+exploration=0.3", rm.Edited("popular", exploration=0.3))
    assert compare("popular", rm.Edited("popular", exploration=0.3)).table.difference.any()
    with pytest.raises(rm.InputError, match="exploration"):
        rm.Edited("popular", exploration=2)


class SortsOnceTrained(Learner):
    def score(self, candidates, history):
        counts = pd.DataFrame({"item": sorted(set(candidates.item))})
        return counts.assign(clicks=counts.item.map(self.clicks)).merge(candidates).clicks


RNG = np.random.default_rng(0)
MISORDERED = {
    "a merge": lambda rows, history: by_sections(
        pd.DataFrame({"category": sorted(set(rows.category))}).merge(rows), history
    ),
    "a sort": lambda rows, history: rows.sort_values("clicks_24h").age_hours.to_numpy(),
    "groups": lambda rows, history: np.concatenate([group.age_hours for _, group in rows.groupby("user")]),
    "a sort, with noise": lambda rows, history: (
        rows.sort_values("item").age_hours.to_numpy() + RNG.random(len(rows))
    ),
    "indices for scores": lambda rows, history: np.argsort(rows.age_hours.to_numpy()),
    "a sort by the score": lambda rows, history: (
        -rows.sort_values(["request", "age_hours"]).age_hours.to_numpy()
    ),
    "only after learning": SortsOnceTrained,
    "under a lever": rm.Edited(SortsOnceTrained, pin={1: "fresh"}),
}


@pytest.mark.parametrize("fault", MISORDERED)
def test_scores_in_another_order_than_their_rows_are_refused(fault):
    with pytest.raises(rm.InputError, match=r"another order than the rows.*--skip_checks=order"):
        compare("random", MISORDERED[fault])


def test_scores_that_are_noisy_tied_or_blind_are_not_mistaken_for_those():
    result = compare(
        by_sections,
        lambda rows, history: RNG.random(len(rows)),
        lambda rows, history: RNG.beta(1 + rows.clicks_1h, 1 + rows.showings_1h),
        lambda rows, history: np.random.default_rng(0).random(len(rows)),
        lambda rows, history: np.arange(len(rows)),
        lambda rows, history: by_sections(rows, history).groupby(rows.request).rank(method="first"),
        lambda rows, history: np.where(rows.times_shown, -np.inf, rows.age_hours),
        days=0.1,
    )
    assert len(result["policies"]) == 7
    assert compare("random", MISORDERED["a sort"], days=0.1, skip_checks="order")["verdict"]


def test_a_policy_that_was_trained_on_the_played_days_is_refused_or_marked():
    shutil.copytree(STORED.parents[1] / "release_1" / "stored" / "text-model", "text-model")
    small = {"text_model": "text-model", "embedding_size": 8, "cache_dir": "cache", "show_progress": False}
    run = rm.train("MeanEmbedding", STORED / "lists", "ranker", **small)
    rm.predict(run, STORED / "lists", "all-days", refit=True)
    with pytest.raises(
        rm.InputError, match=r"all-days/refit was trained on days until .*--skip_checks=future"
    ):
        compare("random", "all-days/refit", cache_dir="cache")
    result = compare("random", "all-days/refit", cache_dir="cache", skip_checks="future")
    assert "all-days/refit (which was trained on these days or later ones)" in result["verdict"][0]
    assert not compare("random", run, cache_dir="cache")["trained_on_these_days"]


def test_an_agent_remembers_until_when_its_simulator_was_trained():
    rm.agent("simulator", "linucb", output="agent", steps=1, pool_size=12, slate_size=3, cache_dir="cache")
    summary = json.loads(Path("agent/agent.json").read_text())
    assert summary["training_until"] == rm.load("simulator").result["training_until"]
    Path("agent/agent.json").write_text(json.dumps(summary | {"training_until": 2e9}))
    with pytest.raises(rm.InputError, match="agent was trained on days until 2033"):
        compare("random", "agent")


def test_a_printed_result_holds_no_escape_code():
    result = rm.compare("simulator", {"\x1b[2Ja": "random", "b": "content"}, 20, days=0.5, pool_size=12)
    assert "\x1b" not in str(result) + repr(result) and "[2Ja" in str(result)


def test_a_ranker_with_context_refuses_an_observation_of_unknown_articles():
    shutil.copytree(STORED.parents[1] / "release_1" / "stored" / "text-model", "text-model")
    env = gym.make("MINDSim-v0", simulator="simulator", pool_size=12, slate_size=3)
    policy = rm.Policy(shutil.copytree(STORED / "ranker", "ranker"), env)
    observation, _ = env.reset(seed=0)
    observation["pool"][0] = 10**8
    with pytest.raises(rm.InputError, match="number outside"):
        policy(observation)
