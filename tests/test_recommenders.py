"""Recommenders as people write them are judged rightly, or refused."""

import functools
import json
import os
import shutil
import threading
from collections import Counter
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

import recbole_mindsim as rm
from recbole_mindsim.core import processes

STORED = Path(__file__).with_name("release_3") / "stored"


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    shutil.copytree(STORED / "simulator", tmp_path / "simulator")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("recbole_mindsim.studies.compare.command.write_report", lambda *_: None)  # it is slow


def compare(*policies, **settings):
    given = {"days": 0.25, "retrain_hours": 2, "slate_size": 3, "replications": 2, "show_progress": False}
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
    ) as refusal:
        compare("random", "all-days/refit", cache_dir="cache")
    assert str(refusal.value).endswith(
        "--valid_start=2024-01-06T00:00:00+00:00 --test_start=2024-01-07T00:00:00+00:00"
    )
    result = compare("random", "all-days/refit", cache_dir="cache", skip_checks="future")
    assert "all-days/refit (which was trained on these days or later ones)" in result["verdict"][0]
    assert not compare("random", run, cache_dir="cache")["trained_on_these_days"]


@pytest.mark.parametrize("slate_size", [3, 9])
def test_episodes_say_if_their_slates_are_not_as_long_as_the_logs(slate_size):
    settings = {"pool_size": 12, "slate_size": slate_size, "replications": 2, "show_progress": False}
    result = rm.compare("simulator", "random,content", 4, "MINDSim-v0", **settings)
    assert ("Most of the log's lists have 9 articles" in str(result)) == (slate_size != 9)


def test_an_agent_remembers_until_when_its_simulator_was_trained():
    rm.agent("simulator", "linucb", output="agent", steps=1, pool_size=12, slate_size=3, cache_dir="cache")
    summary = json.loads(Path("agent/agent.json").read_text())
    assert summary["training_until"] == rm.load("simulator").result["training_until"]
    Path("agent/agent.json").write_text(json.dumps(summary | {"training_until": 2e9}))
    with pytest.raises(rm.InputError, match="agent was trained on days until 2033"):
        compare("random", "agent")


def test_a_simulator_of_release_3_plays_its_test_days_with_all_live_articles_or_a_pool():
    pool_sizes = set()

    def counting(candidates, history):
        pool_sizes.update(candidates.groupby("request").size())
        return newest(candidates, history)

    result = compare("oracle", counting, days=None, skip_checks="order")
    assert 0.9 < result["simulators"][0]["days"] <= 1 and max(pool_sizes) > 12
    assert result.table.query("figure == 'clicks'")["mean"].min() > 0
    pool_sizes.clear()
    compare("oracle", counting, pool_size=12, days=0.1, skip_checks="order")
    assert max(pool_sizes) == 12


@pytest.fixture
def one_worker(monkeypatch):
    """Return a function that has a worker take over after the first play, however quick that was."""

    counts = iter([0, 1])

    def worth_starting(durations, tasks_left, core_count):
        return next(counts, 0)

    return functools.partial(monkeypatch.setattr, processes, "_workers_worth_starting", worth_starting)


def test_a_worker_gives_the_table_of_one_process_even_if_it_dies(one_worker):
    own_id = str(os.getpid())

    class Mortal:
        def __init__(self):
            with Path("process-ids").open("a") as file:
                print(os.getpid(), file=file)
            process_ids = Path("process-ids").read_text().split()
            if process_ids[-1] != own_id and process_ids.count(process_ids[-1]) == 3:
                os._exit(1)

        def score(self, candidates, history):
            return candidates.clicks_24h + np.random.random(len(candidates))  # noqa: NPY002

    alone = compare("popular", Mortal, replications=4, days=0.1)
    Path("process-ids").unlink()
    one_worker()
    shared = compare("popular", Mortal, replications=4, days=0.1)
    # The first is made for the checks. The worker dies in the third replication, which is then played here.
    is_own = [line == own_id for line in Path("process-ids").read_text().split()]
    assert is_own == [True, False, False, False, True, True]
    pd.testing.assert_frame_equal(shared.table, alone.table, check_exact=True)


def test_a_recommender_that_cannot_be_sent_to_a_worker_still_plays(one_worker):
    lock = threading.Lock()

    def locked(candidates, history):
        with lock:
            return newest(candidates, history)

    one_worker()
    assert_judged_alike(newest, locked)


def test_workers_start_only_where_they_save_time_and_fit_into_memory(monkeypatch):
    monkeypatch.setattr(processes, "_peak_bytes", lambda: 1)
    cases = [([60], 18, 4), ([60, 0.1], 18, 4), ([60, 60], 18, 1), ([60, 60], 3, 4), ([1, 1], 18, 4)]
    assert [processes._workers_worth_starting(*case) for case in cases] == [0, 0, 0, 3, 4]
    monkeypatch.setattr(processes, "_peak_bytes", lambda: 2**60)
    assert processes._workers_worth_starting([60, 60], 18, 4) == 0
    monkeypatch.undo()
    assert 2**27 < processes._peak_bytes() < 2**36


def test_a_printed_result_holds_no_escape_code():
    result = rm.compare("simulator", {"\x1b[2Ja": "random", "b": "content"}, 20, days=0.1, replications=2)
    assert "\x1b" not in str(result) + repr(result) and "[2Ja" in str(result)


def test_a_ranker_with_context_refuses_an_observation_of_unknown_articles():
    shutil.copytree(STORED.parents[1] / "release_1" / "stored" / "text-model", "text-model")
    env = gym.make("MINDSim-v0", simulator="simulator", pool_size=12, slate_size=3)
    policy = rm.Policy(shutil.copytree(STORED / "ranker", "ranker"), env)
    observation, _ = env.reset(seed=0)
    observation["pool"][0] = 10**8
    with pytest.raises(rm.InputError, match="number outside"):
        policy(observation)
