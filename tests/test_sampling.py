"""The choice model gives the probabilities of clicks, and logged lists are replayed with them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from logs import impressions, read, write_plain

import recbole_mindsim
from recbole_mindsim.features.subslates import times_ignored
from recbole_mindsim.rl.exploration import explore
from recbole_mindsim.simulator.borrowed_lists import BorrowedLists, simulated_labels
from recbole_mindsim.simulator.reader.choice import ChoiceModel, Decisions
from recbole_mindsim.simulator.stored import load_simulator


def test_the_choice_is_a_softmax_over_the_open_articles_against_stop():
    choice = ChoiceModel(1).requires_grad_(False)
    for name, weight in choice.named_parameters():
        if name not in ("floor", "ceiling", "certainty"):  # these start out of any logit's reach
            weight.zero_()
    choice.sharpness += 2
    choice.popularity_weights[:2] = torch.tensor([1.0, -1.0])
    choice.elasticity += 1.5
    choice.log_repeat_power += np.log(0.5)
    choice.log_repeat_penalty += np.log(0.5)
    choice.stop_by_state += 3
    decisions = Decisions(
        slate=torch.tensor([0]),
        state=torch.tensor([[0.5]]),
        progress=torch.zeros(1, 3),
        may_stop=torch.ones(1),
        step=torch.tensor([0, 0]),
        score=torch.tensor([1.0, -1.0]),
        first_score=torch.tensor([1.0, -1.0]),
        hidden=torch.tensor([[0.25], [-0.75]]),
        number=torch.tensor([0]),
        reader=torch.zeros(1, 0),
        owner=torch.tensor([0, 0]),
        candidate=torch.tensor([0, 1]),
        inputs=torch.tensor([[9, 9, 0.7, 0.2, 0, 0, 0, 0, 0], [0.0] * 9]),
        repeats=torch.tensor([9.0, 0.0]),
        chosen=torch.tensor([1, 0]),
    )
    first, second, stop = np.exp([2 + 0.5 - 1.5 + 0.25, -3 - 0.75, 1.5])
    odds = (first + second) ** 1.5 / stop
    probability = choice.step_log_probabilities(decisions, torch.tensor([0.0, -1])).exp().item()
    assert probability == pytest.approx(odds / (1 + odds) * first / (first + second))
    has_to_click = replace(decisions, may_stop=torch.zeros(1))
    probability = choice.step_log_probabilities(has_to_click, torch.tensor([0.0, -1])).exp().item()
    assert probability == pytest.approx(first / (first + second))


def test_an_attraction_counts_in_full_near_zero_and_levels_off_at_the_floor_and_the_ceiling():
    choice = ChoiceModel(1).requires_grad_(False)
    attractions = torch.linspace(-30, 30, 601)
    torch.testing.assert_close(choice.levelled(attractions), attractions)

    floor, ceiling, _ = choice.bounds()
    choice.floor *= -2 / floor
    choice.ceiling *= 3 / ceiling
    logits = choice.levelled(attractions)
    assert (logits[-1] - logits[0]).item() == pytest.approx(5, abs=1e-3)
    slopes = torch.gradient(logits, spacing=0.1)[0]
    assert slopes[[0, 300, 600]].tolist() == pytest.approx([0, 1, 0], abs=0.01)

    choice.floor *= -10  # however far a fit raises the floor, the curve keeps a moderate slope
    assert 0.9 < torch.gradient(choice.levelled(attractions), spacing=0.1)[0].max() < 2


@given(st.floats(-3, 1), st.floats(0.5, 2), st.floats(-4, 2))
def test_the_link_lies_between_the_logistic_and_independent_clicks_and_knows_its_slope(
    log_shape, elasticity, total
):
    choice = ChoiceModel(1).double().requires_grad_(False)
    totals = torch.tensor(total, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(choice.click_log_odds(totals, 0.0), totals)
    choice.log_link_shape.fill_(-15)
    torch.testing.assert_close(
        choice.click_log_odds(totals, 0.0).sigmoid(), 1 - (-totals.exp()).exp(), atol=1e-5, rtol=0
    )

    choice.log_link_shape.fill_(log_shape)
    choice.elasticity.fill_(elasticity)
    log_odds = choice.click_log_odds(totals, 2.0)
    (slope,) = torch.autograd.grad(log_odds, totals)
    torch.testing.assert_close(choice.log_odds_slopes(log_odds.sigmoid()), slope, atol=1e-4, rtol=1e-4)


@given(rows=impressions())
def test_repeats_count_a_readers_earlier_showings_without_a_click(tmp_path_factory, rows):
    log = read(write_plain(tmp_path_factory.mktemp("log"), rows))
    impression_of_candidate = log.candidates.owners()
    articles = log.candidates.values
    readers = log.reader[impression_of_candidate]
    times = log.time[impression_of_candidate]
    is_earlier = (readers[:, None] == readers) & (times[:, None] > times)
    expected = (is_earlier & (articles[:, None] == articles) & (log.labels.values == 0)).sum(axis=1)
    np.testing.assert_array_equal(times_ignored(log, impression_of_candidate, articles), expected)


def test_a_replayed_user_does_not_click_what_they_ignored_if_repeats_cost_much(mindsim):
    simulator = load_simulator(mindsim.path)
    simulator.choice.log_repeat_penalty.fill_(4)
    _, data = mindsim.restore(mindsim.training_split())
    rng = np.random.default_rng(0)
    shown_twice = BorrowedLists(np.repeat(np.arange(200), 2), np.repeat(np.arange(200), 2))
    labels = simulated_labels(simulator, data, simulator.new_users(200, rng), shown_twice, rng)
    first_labels = labels.take(np.arange(0, 400, 2)).values
    second_labels = labels.take(np.arange(1, 400, 2)).values
    assert second_labels.any()
    assert not second_labels[first_labels == 0].any()


@given(st.lists(st.integers(0, 3), min_size=2, max_size=2), st.sampled_from([0.3, 1.0]))
def test_a_propensity_is_how_often_that_slate_is_shown(slate, exploration):
    slates, propensities = explore(np.tile(slate, (8000, 1)), 4, exploration, np.random.default_rng(0))
    _, first_rows, counts = np.unique(slates, axis=0, return_index=True, return_counts=True)
    assert len(counts) == 12
    np.testing.assert_allclose(propensities[first_rows].prod(axis=1), counts / 8000, atol=0.02)


def test_a_ranking_only_run_and_other_folders_are_no_simulators(world, quick, quick_mindsim, tmp_path):
    recbole_mindsim.train("Random", world, tmp_path / "random", **quick)
    recbole_mindsim.train("MINDSim", world, tmp_path / "ranks", ranking_only=True, **quick_mindsim)
    messages = {"random": "--build_simulator=true", "ranks": "without ranking_only", ".": "not a run folder"}
    for name, message in messages.items():
        with pytest.raises(recbole_mindsim.InputError, match=message):
            load_simulator(tmp_path / name)
