import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from logs import impressions, read, write_plain

import recbole_mindsim
from recbole_mindsim.inputs.subslates import draw_subslates, times_ignored
from recbole_mindsim.simulator.arrivals import weighted_orders
from recbole_mindsim.simulator.engine import Engine
from recbole_mindsim.simulator.reference import ReferenceUser
from recbole_mindsim.simulator.slates import explore
from recbole_mindsim.simulator.stored import Simulator
from recbole_mindsim.simulator.users import decode_histories, generate_users
from recbole_mindsim.trainer.stop import decisions_on


@pytest.fixture(params=["whole", "encoder", "decoder"])
def simulator(request, mindsim):
    """Weights far from the identity, so that a slip in attention or a position would show."""
    simulator = Simulator(mindsim.path)
    torch.manual_seed(0)
    for weight in simulator.clicks.parameters():
        weight.add_(0.2 * torch.randn_like(weight))
    simulator.stop.linear.bias.sub_(1)
    if request.param != "whole":
        setattr(simulator.clicks, request.param, None)
    return simulator


def test_the_engine_equals_the_reference_over_long_episodes_and_resets(simulator):
    rng, rows = np.random.default_rng(0), np.arange(4)
    engine, users, longest = Engine(simulator, 4), [None] * 4, 0
    for step in range(100):
        if len(fresh := rows[(step == 0) | (step % 25 == 20) & (rows % 2 == 1)]):
            vectors = generate_users(simulator, len(fresh), rng)
            engine.start(fresh, vectors)
            for row, vector in zip(fresh, vectors, strict=True):
                users[row] = ReferenceUser(simulator, vector, 12.0)
        active = rows[(rng.random(4) < 0.9) | (rows == 0)]
        news = np.stack([rng.choice(200, 6, replace=False) + 1 for _ in active])
        news[-1, 4:] = 0
        repeats = np.array(
            [[users[row].ignored.get(n, 0) for n in own] for row, own in zip(active, news, strict=True)]
        )
        appeal = rng.normal(size=news.shape).astype(np.float32)
        outcome = engine.show(active, news, appeal, repeats, np.full(len(active), 12.0), rng)
        for place, row in enumerate(active):
            slate, turns = news[place][news[place] > 0].tolist(), outcome.turns[place]
            order = sorted(np.flatnonzero(turns), key=turns.__getitem__)
            clicked, own = [slate[column] for column in order], torch.tensor(appeal[place, : len(slate)])
            chances = [users[row].chances(slate, clicked[:turn], own) for turn in range(len(order) + 1)]
            np.testing.assert_allclose(outcome.first_chances[place, : len(slate)], chances[0][:-1], atol=2e-5)
            expected = sum(np.log(each[choice]) for each, choice in zip(chances, [*order, -1], strict=True))
            assert outcome.log_chance[place] == pytest.approx(expected, abs=1e-3)
            users[row].remember(slate, clicked)
            longest = max(longest, len(users[row].trail))
    assert longest > 64  # past the last position, and any trail of the training log


def test_clicks_are_drawn_with_the_stated_chances(mindsim):
    simulator, count, rng = Simulator(mindsim.path), 20_000, np.random.default_rng(0)
    engine, rows = Engine(simulator, count), np.arange(count)
    engine.start(rows, np.repeat(generate_users(simulator, 1, rng), count, axis=0))
    news = np.tile(np.arange(1, 6), (count, 1))
    outcome = engine.show(rows, news, 0.0 * news, 0 * news, np.full(count, 12.0), rng)
    np.testing.assert_allclose((outcome.turns == 1).mean(axis=0), outcome.first_chances[0], atol=0.01)


def test_the_likelihood_that_stop_is_fitted_on_is_the_references(mindsim):
    (model, data), simulator = mindsim.on(mindsim.split(None)), Simulator(mindsim.path)
    rows = np.flatnonzero(data.log.clicks.lengths > 1)[-40:]
    slates = draw_subslates(data.log, rows, np.full(40, 8), np.random.default_rng(0))
    decisions = decisions_on(model, data, slates)
    fitted = torch.zeros(40).index_add(0, decisions.slate, model.stop.log_chances(decisions))
    for place, row in enumerate(rows):
        batch, slate = data.batch(rows[[place]]), slates.news[place].tolist()
        user = ReferenceUser(
            simulator, model.users(batch.profile)[0].numpy(), data.log.candidates.lengths[row]
        )
        user.trail, user.ignored = (
            batch.trail[batch.trail > 0].tolist(),
            dict(zip(slate, slates.repeats[place], strict=True)),
        )
        order = np.flatnonzero(slates.labels[place])
        appeal = torch.tensor(
            model.stop.appeal(data.popularity.buzz(np.array([slate]), data.log.time[[row]]))[0]
        )
        steps = [
            user.chances(slate, [slate[c] for c in order[:turn]], appeal)[c]
            for turn, c in enumerate([*order, -1])
        ]
        assert fitted[place].item() == pytest.approx(np.log(steps).sum(), abs=1e-3)


@given(rows=impressions())
def test_repeats_count_a_readers_earlier_showings_without_a_click(tmp_path_factory, rows):
    log = read(write_plain(tmp_path_factory.mktemp("log"), rows))
    owners, news = log.candidates.owners(), log.candidates.values
    earlier = (log.reader[owners][:, None] == log.reader[owners]) & (
        log.time[owners][:, None] > log.time[owners]
    )
    expected = (earlier & (news[:, None] == news) & (log.labels.values == 0)).sum(axis=1)
    np.testing.assert_array_equal(times_ignored(log, owners, news), expected)


def test_pools_are_drawn_as_numpy_draws_without_replacement():
    weights, rng = np.float32([5, 1, 0.2, 3, 0]), np.random.default_rng(0)
    with np.errstate(divide="ignore"):
        orders = weighted_orders(np.tile(1 / weights, (8000, 1)), rng)
    plain = np.array([rng.choice(5, 4, replace=False, p=weights / weights.sum()) for _ in range(8000)])
    assert (orders[:, -1] == 4).all()
    for place in range(4):
        np.testing.assert_allclose(
            *(np.bincount(o[:, place], minlength=4) / 8000 for o in (orders, plain)), atol=0.025
        )


@given(st.lists(st.integers(0, 3), min_size=2, max_size=2), st.sampled_from([0.3, 1.0]))
def test_a_propensity_is_how_often_that_slate_is_shown(slate, chance):
    slates, propensities = explore(np.tile(slate, (8000, 1)), 4, chance, np.random.default_rng(0))
    _, first, counts = np.unique(slates, axis=0, return_index=True, return_counts=True)
    assert len(counts) == 12
    np.testing.assert_allclose(propensities[first].prod(axis=1), counts / 8000, atol=0.02)


def test_decoded_histories_belong_to_their_users(mindsim):
    simulator, rng = Simulator(mindsim.path), np.random.default_rng(0)
    users = generate_users(simulator, 500, rng)
    histories = decode_histories(simulator, users, 10, rng)
    assert all(len(set(history)) == 10 for history in histories[users.any(axis=1)])
    assert not histories[~users.any(axis=1)].any()


def test_a_longer_decoded_history_says_more_about_its_user(mindsim):
    simulator = Simulator(mindsim.path)
    users = simulator.period("train").users
    users = users[users.any(axis=1)]

    def agreement(length):
        history = torch.from_numpy(
            decode_histories(simulator, users, length, np.random.default_rng(0))
        ).long()
        again = simulator.autoencoder.users(simulator.table[history], history > 0).numpy()
        return np.corrcoef((again - again.mean(axis=0)).ravel(), (users - users.mean(axis=0)).ravel())[0, 1]

    assert agreement(30) > max(agreement(3) + 0.1, 0.7)


def test_a_ranking_only_run_and_other_folders_are_no_simulators(world, quick, quick_mindsim, tmp_path):
    recbole_mindsim.train("Random", world, tmp_path / "random", **quick)
    recbole_mindsim.train("MINDSim", world, tmp_path / "ranks", ranking_only=True, **quick_mindsim)
    for name, message in {
        "random": "Only a MINDSim run",
        "ranks": "ranking_only=true",
        ".": "not a run folder",
    }.items():
        with pytest.raises(recbole_mindsim.InputError, match=message):
            Simulator(tmp_path / name)
