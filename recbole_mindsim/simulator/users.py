"""Users from the GAN, and their histories from the first stage's decoder."""

import numpy as np
import torch
from torch.nn.functional import pad

from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.simulator.incremental import Incremental
from recbole_mindsim.simulator.stored import Simulator

_CHOICES = 256
_SHARING = 32


def generate_users(simulator: Simulator, count: int, rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal((count, simulator.generator.noise_size), np.float32)
    draws = (
        torch.from_numpy(draw).to(simulator.device) for draw in (noise, rng.random((count, 2), np.float32))
    )
    return np.asarray(simulator.generator(*draws).cpu())


def decode_histories(
    simulator: Simulator, users: np.ndarray, length: int, rng: np.random.Generator
) -> np.ndarray:
    """[users, length]: news that each user might have read, or zeros for a user with no history.

    The decoder learned to pick a user's news from among news drawn from everyone's histories, so it is
    given such a draw to pick from. A few users share one, which makes their scores one matrix product.
    Every pick uses the decoder's first step: fed its own picks, it follows them and forgets the user.
    """
    counts, count = simulator.arrays["history_counts"], len(users)
    if not (length and counts.any()):
        return np.zeros((count, length), np.int32)
    groups = -(-count // _SHARING)
    choices = (
        torch.from_numpy(simulator.history_draws(groups * _CHOICES, rng))
        .view(groups, -1)
        .to(simulator.device)
    )
    vectors = simulator.table[choices].mT * simulator.autoencoder.scale
    rows = np.arange(groups * _SHARING)
    own = choices.repeat_interleave(_SHARING, dim=0)
    tokens = pad(torch.tensor(users, device=simulator.device), (0, 0, 0, len(rows) - count))
    queries = Incremental(simulator.autoencoder.decoder, len(rows)).feed(rows, tokens, np.zeros_like(rows))
    chances, history = (queries.view(groups, _SHARING, -1) @ vectors).flatten(0, 1).softmax(dim=1), []
    for _ in range(length):
        running = chances.cumsum(dim=1)
        draws = torch.from_numpy(rng.random((len(rows), 1), np.float32)).to(simulator.device)
        news = own.gather(
            1, torch.searchsorted(running, draws * running[:, -1:], right=True).clamp_(max=_CHOICES - 1)
        )
        chances.masked_fill_(own == news, 0)
        history.append(news)
    return (torch.cat(history, dim=1)[:count].cpu().numpy() * users.any(axis=1, keepdims=True)).astype(
        np.int32
    )


def whole_histories(
    simulator: Simulator, users: np.ndarray, latest: np.ndarray, rng: np.random.Generator
) -> Ragged:
    """Histories about as long as the training users' were, which end with ``latest`` [users, length]."""
    counts = simulator.arrays["history_lengths"] * (np.arange(len(simulator.arrays["history_lengths"])) > 0)
    lengths = (
        rng.choice(len(counts), len(users), p=counts / counts.sum())
        if counts.any()
        else np.zeros(len(users), int)
    )
    earlier = decode_histories(simulator, users, max(0, lengths.max() - latest.shape[1]), rng)
    earlier *= np.arange(earlier.shape[1]) < lengths[:, None] - latest.shape[1]
    earlier *= (earlier[:, :, None] != latest[:, None]).all(axis=2)
    joined = np.concatenate([earlier, latest], axis=1)
    return Ragged.from_lengths(joined[joined > 0], np.count_nonzero(joined, axis=1))
