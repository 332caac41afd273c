import numpy as np
import pytest
import torch

import recbole_mindsim
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.batching import history_batches, reader_batches
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.model.layers.ragged_dots import ragged_dots
from recbole_mindsim.model.layers.transformer import CausalTransformer, Packing
from recbole_mindsim.model.mindsim.gan import UserGenerator
from recbole_mindsim.model.trainer.gan import fit_generator
from recbole_mindsim.model.trainer.histories import histories_of
from recbole_mindsim.model.trainer.mindsim import user_vectors
from recbole_mindsim.studies.entries import entries_of
from recbole_mindsim.studies.train import train_run


@pytest.fixture(scope="module")
def trained(mindsim):
    model, data = mindsim.restore(mindsim.training_split())
    return model, data.part("train")


def test_the_packed_transformer_equals_torchs_own_layer():
    torch.manual_seed(0)
    transformer = CausalTransformer(8, 1, 2, 0.0)
    layer = transformer.layers[0]
    for weight in layer.parameters():
        weight.data.normal_(std=0.5)
    stock = torch.nn.TransformerEncoderLayer(8, 2, 32, 0.0, "gelu", batch_first=True)
    stock.self_attn.in_proj_weight, stock.self_attn.in_proj_bias = layer.query_key_value.parameters()
    stock.self_attn.out_proj = layer.merge
    stock.linear1 = layer.widen
    stock.linear2 = layer.narrow
    stock.norm1 = layer.attention_norm
    stock.norm2 = layer.output_norm
    tokens = torch.randn(3, 5, 8)
    packing = Packing(torch.arange(5) < torch.tensor([[5], [0], [2]]))
    expected = stock(
        tokens + transformer.positions.weight[:5], torch.nn.Transformer.generate_square_subsequent_mask(5)
    )
    torch.testing.assert_close(transformer(packing.pack(tokens), packing), packing.pack(expected))


def plain_loss(model, user, log_clicks, candidates, order):
    """Equation 5 for one impression, a step at a time: the sum over its clicks."""
    tokens = torch.cat([user[None], model.news(log_clicks)])
    states = model.clicks.encoder(tokens, Packing(torch.ones(1, len(tokens), dtype=torch.bool)))
    weights = torch.tensor([model.settings.user_weight] + [1.0] * len(log_clicks))
    interest = weights @ states / weights.sum()
    total = 0
    for step in range(len(order)):
        query = model.clicks.next_query(interest[None], model.news(candidates[order[:step]])[None])[0]
        logits = (model.news(candidates) @ query).index_fill(0, order[:step], -torch.inf)
        total -= logits.log_softmax(dim=0)[order[step:]].mean()
    return total


def test_the_one_pass_loss_and_its_gradient_equal_those_of_a_pass_per_impression(trained):
    model, data = trained
    users = user_vectors(model, data)
    readers = max(
        reader_batches(data, np.random.default_rng(0)), key=lambda readers: readers.log_clicks.size(1)
    )
    assert len(readers.owner) > 2 * len(readers.reader)
    total = sum(
        plain_loss(
            model,
            users[readers.reader[row]],
            readers.log_clicks[row, :seen],
            shown[shown > 0],
            order[order > 0] - 1,
        )
        for row, seen, shown, order in zip(
            readers.owner, readers.seen, readers.candidates, readers.click_order, strict=True
        )
    )
    losses = [model.one_pass_loss(readers, users[readers.reader]), total / (readers.click_order > 0).sum()]
    torch.testing.assert_close(*losses)
    gradients = [torch.autograd.grad(loss, list(model.clicks.parameters())) for loss in losses]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_an_epoch_shows_each_impression_once_with_the_clicks_before_it(trained):
    _, data = trained
    batched = [
        (
            int(readers.reader[row]),
            sorted(readers.log_clicks[row, :seen].tolist()),
            sorted(shown[order[order > 0] - 1].tolist()),
        )
        for readers in reader_batches(data, np.random.default_rng(0))
        for row, seen, shown, order in zip(
            readers.owner, readers.seen, readers.candidates, readers.click_order, strict=True
        )
    ]
    expected = [
        (data.log.reader[row], sorted(log_clicks[log_clicks > 0].tolist()), data.log.clicks[row].tolist())
        for row, log_clicks in zip(data.rows, data.past.log_clicks(data.rows), strict=True)
    ]
    assert sorted(batched) == sorted(expected)


def test_recboles_calculate_loss_is_the_same_loss(trained):
    model, data = trained
    row = data.rows[(data.log.clicks.lengths[data.rows] == 1) & (data.past.seen[data.rows] > 1)][:1]
    batch = data.batch(row, labels=data.log.labels.padded(row))
    order = batch.labels[0].nonzero()[0]
    expected = plain_loss(
        model, model.users(batch.prior_history)[0], batch.log_clicks[0], batch.candidates[0], order
    )
    torch.testing.assert_close(model.calculate_loss(batch), expected)


@torch.no_grad()
def test_greedy_decoding_takes_the_best_that_is_left_at_each_step(trained):
    clicks = trained[0].clicks
    torch.manual_seed(0)
    interest = torch.randn(4, 16)
    vectors = torch.randn(4, 7, 16)
    present = torch.arange(7) < torch.tensor([[7], [2], [5], [7]])
    ranks = clicks.greedy_ranks(interest, vectors, present, torch.zeros(4, 7), steps=10)
    for row in range(4):
        order = []
        left = list(range(present[row].sum()))
        while left:
            query = clicks.next_query(interest[row, None], vectors[row, order][None])[0]
            order.append(left.pop((vectors[row, left] @ query).argmax()))
        assert ranks[row, order].tolist() == list(range(1, len(order) + 1))


@pytest.mark.usefixtures("rough_fit")
def test_a_seed_repeats_a_run_exactly_and_another_does_not(world, quick_mindsim, tmp_path):
    """The response networks stay at zero here. The backtests of test_publisher.py repeat a fit in which they learn."""
    for name in ("first", "again"):
        recbole_mindsim.train("MINDSim", world, tmp_path / name, seed=1, **quick_mindsim)
    for file in ("model.safetensors", "scores.tsv", "simulator.safetensors", "behaviour.safetensors"):
        assert (tmp_path / "first" / file).read_bytes() == (tmp_path / "again" / file).read_bytes()
    # ranking_only changes no score, as test_cli.py shows.
    recbole_mindsim.train("MINDSim", world, tmp_path / "other", seed=2, ranking_only=True, **quick_mindsim)
    assert (tmp_path / "first/scores.tsv").read_bytes() != (tmp_path / "other/scores.tsv").read_bytes()


def test_the_first_stage_learns_to_tell_a_users_history(trained):
    model, data = trained
    batch = next(iter(history_batches(histories_of(data), 400, np.random.default_rng(0))))
    torch.manual_seed(0)
    initial = model.settings.autoencoder().eval()
    losses = [
        autoencoder.loss(model.news, batch.history, batch.negatives).item()
        for autoencoder in (initial, model.autoencoder)
    ]
    assert losses[1] < losses[0] - 0.05


def test_a_run_keeps_the_weights_of_its_best_epoch_and_not_its_last(world, quick, tmp_path):
    run = recbole_mindsim.train("FM", world, tmp_path, **quick | {"epochs": 8, "learning_rate": 0.2})
    model, data = run.restore(run.training_split())
    valid = data.part("valid")
    auc = Ranking(score_impressions(model, valid), data.log.labels.take(valid.rows).values).auc().mean()
    assert run.result["best"]["epochs"] < 8 and auc == pytest.approx(run.result["valid"]["auc"])


def test_the_gan_recovers_every_mode_of_a_mixture_and_the_share_of_empty_histories(monkeypatch):
    monkeypatch.setattr("recbole_mindsim.model.mindsim.gan._HIDDEN_SIZES", (64, 64, 64))  # ample for a plane
    torch.manual_seed(0)
    angles = torch.arange(6) * torch.pi / 3
    modes = 0.6 * torch.stack([angles.cos(), angles.sin()], dim=1)
    users = torch.cat([modes.repeat(300, 1) + 0.04 * torch.randn(1800, 2), torch.zeros(200, 2)])
    generator = UserGenerator(2, components=1)  # one Gaussian, so that the modes are the GAN's own work
    fit_generator(generator, users, steps=700, learning_rate=2e-3)
    drawn = generator(torch.randn(4000, generator.noise_size), torch.rand(4000, 2))
    assert (drawn == 0).all(dim=1).float().mean() == pytest.approx(0.1, abs=0.02)
    shares = (torch.cdist(drawn, modes) < 0.15).float().mean(dim=0)
    assert shares.min() > 0.05  # each holds 0.15; one Gaussian would put 0.025 there


@pytest.mark.parametrize("model", ["MINDSim+popularity=true", "CAUM+context=true", "LSTUR"])
def test_nothing_that_is_trained_depends_on_the_test_days(model, mindsim, quick_mindsim, tmp_path):
    (row,) = entries_of([model], quick_mindsim | {"epochs": 1}, also=[mindsim.kind])
    whole = mindsim.training_split()
    kept = np.flatnonzero(whole.part < 2)
    for name, split in {"whole": whole, "cut": Split(whole.log.take(kept), whole.part[kept])}.items():
        train_run(row.kind, row.settings, split, None, tmp_path / name)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "cut")}) == 1


def test_the_products_with_frozen_news_and_their_gradient_equal_the_plain_ones(trained):
    torch.manual_seed(0)
    table = trained[0].news
    owner = torch.tensor([0, 0, 0, 2, 2, 4])  # two queries have no news, and one has the same news twice
    news = torch.tensor([5, 1, 5, 9, 2, 1])
    weights = torch.randn(6)
    results = []
    queries = torch.randn(6, table.vectors.size(1), requires_grad=True)
    for vectors in (table, torch.nn.Sequential(table)):
        dots = ragged_dots(queries, vectors, owner, news)
        results.append((dots, *torch.autograd.grad(dots @ weights, queries)))
    torch.testing.assert_close(*results)
    assert results[0][0].grad_fn.name() != results[1][0].grad_fn.name()


@pytest.mark.parametrize("changes", [{}, {"earlier_clicks": False}, {"eval_batch_size": 3}])
def test_a_pass_for_each_reader_scores_as_one_for_each_impression(mindsim, changes):
    model, data = mindsim.restore(mindsim.training_split(), **changes)
    data = data.only(np.random.default_rng(0).permutation(len(data))[:300])
    batch = data[np.arange(300)]
    plain = torch.no_grad()(model.predict)(batch)[batch.candidates > 0]
    np.testing.assert_allclose(score_impressions(model, data).values, plain, atol=1e-5)
