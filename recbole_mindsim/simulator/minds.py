"""MINDSim's networks, the choice model and the response model, as the arrays that the compiled step reads."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.features.inputs import INPUTS, OF_CANDIDATE, OF_MOMENT, OF_READER
from recbole_mindsim.features.memory import aligned, list_room
from recbole_mindsim.model.behaviour.choice import ChoiceModel, progress
from recbole_mindsim.model.behaviour.response import OUTCOMES, WIDTH, Response, ResponseNetwork
from recbole_mindsim.model.layers.transformer import CausalTransformer
from recbole_mindsim.model.mindsim.clicks import ClickModel
from recbole_mindsim.simulator.kernel.layout import TILE, Minds, Network, Responses, Work
from recbole_mindsim.simulator.kernel.matmul import NARROW_PANEL, PANEL, packed
from recbole_mindsim.simulator.kernel.pools import MOMENT_NEWS


def make_minds(
    model: ClickModel,
    choice: ChoiceModel,
    vectors: np.ndarray,
    users: int,
    slate_size: int,
    most_clicks: int,
    list_length: float,
) -> Minds:
    """For ``users`` at a time, who each start as one of ``vectors``."""
    size = vectors.shape[1]
    sizes, clicks = torch.cartesian_prod(torch.arange(slate_size + 1.0), torch.arange(float(most_clicks))).T
    steps = progress(torch.full_like(sizes, list_length), sizes.clamp(min=1), clicks)
    by_progress = choice.stop_logits(torch.zeros(1, size), steps).view(slate_size + 1, -1)
    return Minds(
        encoder=_network(model.encoder, size, users, 16 + most_clicks),
        decoder=_network(model.decoder, size, users, most_clicks),
        user_vectors=np.array(vectors, np.float32),
        user_weight=float(model.user_weight),
        scale=model.log_scale.exp().item(),
        sharpness=choice.sharpness.item(),
        elasticity=choice.elasticity.item(),
        stop_by_state=_array(choice.stop_by_state[0]),
        stop_by_progress=_array(by_progress),
        most_clicks=most_clicks,
        totals=aligned((users, size)),
        queries=aligned((users, size)),
    )


def no_minds() -> Minds:
    """For any other user model."""
    network, none = _network(None, 1, 0, 0), aligned((0, 1))
    return Minds(network, network, none, 0.0, 0.0, 0.0, 0.0, aligned((0,)), none, 0, none, none)


def with_room(minds: Minds, tokens: int, used: np.ndarray) -> Minds:
    """With an encoder's cache for at least so many ``tokens`` of each user. Only the ``used`` ones take memory."""
    old = minds.encoder.cache
    cache = aligned((tokens + tokens // 2, *old.shape[1:]))
    for position in range(len(old)):
        users = np.flatnonzero(used > position)
        cache[position, users] = old[position, users]
    return minds._replace(encoder=minds.encoder._replace(cache=cache))


def make_work(minds: Minds, users: int, pool_size: int) -> Work:
    size, tile = minds.queries.shape[1], min(users, TILE)
    narrow, wide = (width + -width % PANEL for width in (size, 4 * size))
    return Work(
        floats=list_room(max(MOMENT_NEWS, len(minds.encoder.cache))),
        keys=np.empty((3, MOMENT_NEWS + 1), np.int32),
        rows=np.empty((3, tile), np.int64),
        tokens=aligned((tile, size)),
        first=aligned((tile, narrow)),
        second=aligned((tile, narrow)),
        wide=aligned((tile, wide)),
        inputs=aligned((2, pool_size, len(OF_CANDIDATE))),
        reader=aligned((2, 1, len(OF_READER))),
        hidden=aligned((3, pool_size, WIDTH)),
        added=aligned((pool_size,)),
        products=np.zeros(16, np.int64),  # with room to spare, so that two threads share no line of the cache
    )


def make_responses(response: Response) -> Responses:
    networks: list[ResponseNetwork] = [copy.deepcopy(getattr(response, name)).cpu() for name in OUTCOMES]
    first = len(OF_CANDIDATE)

    def layers(
        weights: Callable[[ResponseNetwork], Tensor], bias: Callable[[ResponseNetwork], Tensor]
    ) -> np.ndarray:
        pairs = [zip(weights(own), bias(own), strict=True) for own in networks]
        return _array(
            torch.stack(
                [torch.stack([packed(one.T, other[0], NARROW_PANEL) for one, other in own]) for own in pairs]
            )
        )

    def scaled(own: ResponseNetwork) -> Tensor:
        return own.first * own.gain[:, None]

    return Responses(
        is_zero=np.array([own.is_zero for own in networks]),
        bounds=_array(torch.stack([torch.stack([own.low, own.high]) for own in networks])),
        usual=_array(networks[0].centre),
        is_watched=np.array([name not in OF_MOMENT for name in INPUTS]),
        of_reader=layers(
            lambda own: scaled(own)[:, first:], lambda own: own.first_bias - own.centre[None] @ scaled(own)
        ),
        of_candidate=layers(lambda own: scaled(own)[:, :first], lambda own: 0 * own.first_bias),
        second=layers(lambda own: own.second, lambda own: own.second_bias),
        last=_array(torch.stack([own.last[:, 0] for own in networks])),
        levels=_array(torch.stack([own.level[:, 0] for own in networks])),
    )


def _network(transformer: CausalTransformer | None, size: int, users: int, tokens: int) -> Network:
    if transformer is None:
        none = aligned((0, 0, 0, 0))
        return Network(aligned((0, size)), none, none, none, none, none, aligned((0, 4, size)), 1, none)
    layers: list = list(transformer.layers)

    def linear(name: str, outputs: slice = slice(None)) -> np.ndarray:
        parts: list[nn.Linear] = [getattr(layer, name) for layer in layers]
        return _array(torch.stack([packed(own.weight[outputs], own.bias[outputs]) for own in parts]))

    norms = [[*layer.attention_norm.parameters(), *layer.output_norm.parameters()] for layer in layers]
    return Network(
        positions=_array(transformer.positions.weight),
        query=linear("query_key_value", slice(size)),
        key_value=linear("query_key_value", slice(size, None)),
        merge=linear("merge"),
        widen=linear("widen"),
        narrow=linear("narrow"),
        norms=_array(torch.stack([torch.stack(own) for own in norms])),
        heads=layers[0].heads,
        cache=aligned((tokens, users, len(layers), 2 * size)),
    )


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().clone(memory_format=torch.contiguous_format).numpy()
