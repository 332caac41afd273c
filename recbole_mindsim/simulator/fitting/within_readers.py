"""Fits the response network of an outcome in which readers have habits: seconds, staying or coming back.

Logs are observational: who reads much differs from who reads little before any policy acts. So each reader has a level
of their own, which is summed out, and which may go with what they usually read (Mundlak, 1978). The network can then
gain only by telling a reader's occasions apart. Each response is judged on the readers whom its resample left out.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.preprocessing import scale
from torch import Tensor, nn

from recbole_mindsim.features.inputs import HOUR_SINE, INPUTS, OF_READER, ON_OFFER
from recbole_mindsim.model.behaviour.response import RESPONSES, ResponseNetwork
from recbole_mindsim.simulator.fitting.network import resampled, trained, untrained

_BATCH = 1000
_PENALTIES = 1.0, 0.5
MOST_OCCASIONS = 150_000
_UNUSED = {name for name in INPUTS if name.endswith(", ever")} | {
    "hours away",
    *OF_READER[ON_OFFER:HOUR_SINE],
}

Likelihood = Callable[[Tensor, Tensor, Callable[[Tensor], Tensor]], Tensor]
"""[responses, readers], from the outputs [responses, occasions] for some occasions, those occasions' numbers, and a
function that sums [responses, occasions, ...] by reader."""


@dataclass(frozen=True, eq=False)
class Occasions:
    user: np.ndarray
    read: np.ndarray  # [occasions, ...]: what was read, of which a user's mean stands for their taste
    reader: np.ndarray  # [occasions, OF_READER]
    candidates: np.ndarray | None = None  # [occasions, OF_CANDIDATE]


class _WithTaste(nn.Module):
    def __init__(self, network: ResponseNetwork, size: int) -> None:
        super().__init__()
        self.network, self.by_taste = network, nn.Parameter(torch.zeros(RESPONSES, size))


def fit_within_readers(
    occasions: Occasions, likelihood: Likelihood, rng: np.random.Generator, unused: Collection[str] = ()
) -> ResponseNetwork:
    """Its mean over the ``occasions`` is zero."""
    user = np.unique(occasions.user, return_inverse=True)[1]
    user = rng.permutation(user.max() + 1)[user]
    means = np.column_stack([np.bincount(user, own) / np.bincount(user) for own in occasions.read.T])[user]
    taste = torch.tensor(np.column_stack([scale(means), np.ones(len(user))]), dtype=torch.float32)
    reader = torch.tensor(occasions.reader)
    candidates = None if occasions.candidates is None else torch.tensor(occasions.candidates)
    model = _WithTaste(untrained(reader, candidates, {*unused, *_UNUSED}, rng), taste.size(1))
    weights, batch_of = resampled(user.max() + 1, rng), np.cumsum(np.bincount(user))[user] // _BATCH
    batches = [torch.tensor(np.flatnonzero(batch_of == own)) for own in np.unique(batch_of)]

    def outputs(network: ResponseNetwork, some: Tensor) -> Tensor:
        return network.forward(
            reader[some], None if candidates is None else candidates[some], torch.arange(len(some))
        )

    def by_reader(own: _WithTaste, some: Tensor, added: Tensor | float) -> tuple[Tensor, Tensor]:
        """The log-likelihood of each reader of ``some``, and how often they count."""
        who, index = torch.tensor(user[some.numpy()]).unique(return_inverse=True)

        def summed(values: Tensor) -> Tensor:
            return values.new_zeros(len(values), len(who), *values.shape[2:]).index_add(1, index, values)

        return likelihood(added + own.by_taste @ taste[some].T, some, summed), weights[:, who]

    def loss(some: Tensor, with_network: bool = True) -> Tensor:
        chances, counts = by_reader(model, some, outputs(model.network, some) if with_network else 0.0)
        return (5 * model.by_taste.square().sum() * len(some) / len(user)) - (chances * counts).sum()

    @torch.no_grad()
    def judge(own: _WithTaste) -> np.ndarray:
        parts = (by_reader(own, some, outputs(own.network, some)) for some in batches)
        return torch.cat([(chances * (counts == 0)).sum(dim=0) for chances, counts in parts]).numpy()

    def without_network() -> Tensor:
        optimizer.zero_grad()
        (total := loss(torch.arange(len(user)), False) / len(user)).backward()
        return total

    optimizer = torch.optim.LBFGS([model.by_taste], max_iter=20, line_search_fn="strong_wolfe")
    optimizer.step(without_network)
    network = trained(
        model, model.network, batches, len(user), loss, judge, _PENALTIES, rng
    ).network.requires_grad_(False)
    # A list's length tells one kind of page from another. So it takes part in the fit, but no slate can stand for it.
    length = INPUTS.index("length of the list")
    network.low[length] = network.high[length] = network.centre[length]
    network.level -= torch.cat([outputs(network, some) for some in batches], dim=1).mean(dim=1, keepdim=True)
    return network
