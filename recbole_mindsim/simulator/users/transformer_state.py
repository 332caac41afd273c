"""The changing state of MINDSim's users, which lives in the arrays that the compiled code works on.

The encoder reads the user vector and then the clicks of earlier slates. The *interest* is the mean of its outputs, in
which the user vector counts ``user_weight`` times. The decoder reads the interest and then the clicks on this slate,
and its latest output times ``query_scale`` is the *query*, whose dot product with an article's vector is the score.
"""

import numpy as np
import torch
from torch import Tensor, nn

from recbole_mindsim.core.arrays import aligned, kernel_array, lazy_zeros
from recbole_mindsim.core.by_reference import Reference
from recbole_mindsim.core.jit import compiled
from recbole_mindsim.core.maths import copy
from recbole_mindsim.core.parallel import in_parallel
from recbole_mindsim.core.threads import threads_for
from recbole_mindsim.model.layers.transformer import CausalTransformer
from recbole_mindsim.model.mindsim.clicks import ClickModel
from recbole_mindsim.simulator.kernel import mindsim as kernel
from recbole_mindsim.simulator.kernel.layout import TILE, Network, TransformerScratch, TransformerState
from recbole_mindsim.simulator.kernel.matmul import PANEL, packed
from recbole_mindsim.simulator.slates import dots
from recbole_mindsim.simulator.users.interface import Users
from recbole_mindsim.simulator.users.population import Population

MIN_USERS_PER_THREAD = 64
"""With fewer users, waking a thread takes longer than its work."""
_FIRST_ENCODER_POSITIONS = 16


class MINDSimUsers(Users):
    """Keeps, for each user, the networks' key-value caches, the running sum of the encoder's outputs, and the query.

    A slate without a click therefore costs one dot product for each article, and the networks run only for the users
    who clicked. They always run on the CPU. The compiled step updates ``state`` directly, without these methods.
    """

    reacts_within_slate = True

    def __init__(self, model: ClickModel, article_vectors: np.ndarray, count: int) -> None:
        size = article_vectors.shape[1]
        self._article_vectors = article_vectors
        self.state = TransformerState(
            encoder=_pack_network(model.encoder, size, count, _FIRST_ENCODER_POSITIONS),
            decoder=_pack_network(model.decoder, size, count, positions=1),
            user_weight=float(model.user_weight),
            query_scale=model.log_scale.exp().item(),
            token_counts=np.zeros(count, np.int64),
            encoder_sums=aligned((count, size)),
            queries=aligned((count, size)),
        )

    def start(self, rows: np.ndarray, population: Population) -> None:
        """Replace the users ``rows`` with those of ``population``, by feeding their user vectors to the networks."""
        self._update(kernel.START_USERS, rows, population.vectors)

    def scores(self, rows: np.ndarray, news: np.ndarray) -> Tensor:
        """Return the dot product of each user's query with the vectors of their articles ``news`` [rows, articles]."""
        return torch.from_numpy(dots(self._article_vectors, news, self.state.queries[rows]))

    def states(self, rows: np.ndarray) -> Tensor:
        """Return each user's current query [rows, size]."""
        return torch.from_numpy(self.state.queries[rows])

    def pick(self, rows: np.ndarray, news: np.ndarray, turn: int) -> None:
        """Feed the decoder the article ``news`` [rows] that each user has just clicked, as click ``turn``, from 1."""
        self.reserve(decoder_positions=turn + 1)
        self._update(kernel.ADD_PICKS, rows, self._article_vectors[news], clicks_so_far=turn)

    def read(self, rows: np.ndarray, clicks: np.ndarray) -> None:
        """Feed the encoder the article numbers ``clicks`` [rows, clicks], padded with 0, and begin a new slate."""
        self.reserve(encoder_positions=self.state.token_counts[rows].max(initial=0) + clicks.shape[1])
        for articles in clicks.T:
            has_click = articles > 0
            self._update(kernel.READ_CLICKS, rows[has_click], self._article_vectors[articles[has_click]])
        self._update(kernel.BEGIN_SLATES, rows, self._article_vectors[:0])

    def reserve(self, encoder_positions: int = 0, decoder_positions: int = 0) -> None:
        """Grow the encoder's and the decoder's caches to hold at least these numbers of tokens for each user.

        If one grows, ``state`` is a new object. An absent network has an empty cache, which stays empty.
        """
        state = self.state
        if 0 < _capacity(state.encoder) < encoder_positions:
            state = state._replace(
                encoder=_with_larger_cache(state.encoder, encoder_positions, state.token_counts)
            )
        if 0 < _capacity(state.decoder) < decoder_positions:
            # A user who has not been started has no tokens.
            used = np.where(state.token_counts > 0, _capacity(state.decoder), 0)
            state = state._replace(decoder=_with_larger_cache(state.decoder, decoder_positions, used))
        self.state = state

    def _update(self, operation: int, rows: np.ndarray, tokens: np.ndarray, clicks_so_far: int = 0) -> None:
        """Run an ``operation`` of ``kernel.update_users`` for the users ``rows``, on several threads.

        ``tokens`` [rows, size] holds each user's input vector, and is empty for ``BEGIN_SLATES``, which takes none.
        Only ``ADD_PICKS`` uses ``clicks_so_far``.
        """
        state = Reference(self.state)
        checked_rows = np.arange(len(self.state.queries))[rows]  # compiled code checks no index
        tokens = kernel_array(tokens, np.float32)

        def update_rows(_thread: int, first: int, last: int) -> None:
            scratch = Reference(transformer_scratch(self.state))
            kernel.update_users(state, scratch, operation, checked_rows, tokens, clicks_so_far, first, last)

        if len(rows):
            in_parallel(update_rows, len(rows), threads_for(len(rows), MIN_USERS_PER_THREAD))


class SingleSlateUsers(MINDSimUsers):
    """Users who start from known ``interests`` [users, size], and who serve for one slate only."""

    def __init__(self, model: ClickModel, article_vectors: np.ndarray, interests: np.ndarray) -> None:
        super().__init__(model, article_vectors, len(interests))
        # These are the sums of users whose user vector gave this interest, and who have made no click.
        self.state.token_counts[:] = 1
        self.state.encoder_sums[:] = interests * self.state.user_weight
        self._update(kernel.BEGIN_SLATES, np.arange(len(interests)), article_vectors[:0])

    def read(self, rows: np.ndarray, clicks: np.ndarray) -> None:
        """Ignore the clicks. No slate follows, and the encoder's cache was never filled."""


def no_transformer_state() -> TransformerState:
    """Return the state without users, which tells compiled code that another user model is in use."""
    network = _pack_network(transformer=None, size=1, user_count=0, positions=0)
    return TransformerState(
        encoder=network,
        decoder=network,
        user_weight=0.0,
        query_scale=0.0,
        token_counts=np.zeros(0, np.int64),
        encoder_sums=aligned((0, 1)),
        queries=aligned((0, 1)),
    )


def transformer_scratch(state: TransformerState) -> TransformerScratch:
    """Allocate one thread's scratch buffers. They have to be made again when a cache of ``state`` has grown.

    A thread works on at most ``TILE`` users at a time. ``narrow`` and ``wide`` take the outputs of layers of one and of
    four times the tokens' size. A panel is a block of ``PANEL`` output units.
    """
    user_count, size = state.queries.shape
    tile = min(user_count, TILE)
    # Both widths are rounded up to whole panels, which the matrix product writes at once.
    padded_size = size + -size % PANEL
    padded_wide_size = 4 * size + -(4 * size) % PANEL
    return TransformerScratch(
        tokens=aligned((tile, size)),
        positions=np.zeros(tile, np.int64),
        attended=aligned((tile, padded_size)),
        narrow=aligned((tile, padded_size)),
        wide=aligned((tile, padded_wide_size)),
        attention_weights=aligned((max(_capacity(state.encoder), _capacity(state.decoder)),)),
    )


def _capacity(network: Network) -> int:
    """Return the number of tokens that the network's cache can hold for each user."""
    return int(network.cache.shape[2])


def _with_larger_cache(network: Network, positions: int, used_positions: np.ndarray) -> Network:
    """Return ``network`` with a cache for twice ``positions`` tokens of each user.

    Only each user's ``used_positions`` are copied, so that the rest of the new cache takes no memory yet.
    """
    user_count, layer_count, capacity, entry_size = network.cache.shape
    cache = lazy_zeros((user_count, layer_count, 2 * positions, entry_size))
    _copy_used_positions(network.cache, cache, np.minimum(used_positions, capacity))
    return network._replace(cache=cache)


@compiled
def _copy_used_positions(source: np.ndarray, target: np.ndarray, used_positions: np.ndarray) -> None:
    """Copy each user's first ``used_positions`` tokens from the cache ``source`` to the cache ``target``."""
    for user, layer in np.ndindex(source.shape[:2]):
        for position in range(used_positions[user]):
            copy(source[user, layer, position], target[user, layer, position], source.shape[3])


def _pack_network(
    transformer: CausalTransformer | None, size: int, user_count: int, positions: int
) -> Network:
    """Return the weights of ``transformer`` as compiled code reads them, with an empty cache for ``positions``.

    A ``transformer`` of None gives a network without layers, which passes its tokens through unchanged.

    ``merge`` is the attention's output projection, and ``widen`` and ``narrow`` are the two feed-forward layers.
    """
    if transformer is None:
        no_layers = aligned((0, 0, 0, 0))
        no_norms = aligned((0, 2, size))
        return Network(
            positions=aligned((0, size)),
            query=no_layers,
            key_value=no_layers,
            merge=no_layers,
            widen=no_layers,
            narrow=no_layers,
            attention_norm=no_norms,
            output_norm=no_norms,
            heads=1,
            cache=no_layers,
        )
    layers: list = list(transformer.layers)

    def as_array(tensor: Tensor) -> np.ndarray:
        return kernel_array(tensor.detach().cpu().numpy(), np.float32)

    def linear(name: str, outputs: slice = slice(None)) -> np.ndarray:
        """Pack the linear module ``name`` of every layer, keeping only the output units ``outputs``."""
        modules: list[nn.Linear] = [getattr(layer, name) for layer in layers]
        return as_array(
            torch.stack([packed(module.weight[outputs], module.bias[outputs]) for module in modules])
        )

    def norm(name: str) -> np.ndarray:
        """Stack the weight and the bias of the layer norm ``name`` of every layer, as [layers, 2, size]."""
        modules: list[nn.LayerNorm] = [getattr(layer, name) for layer in layers]
        return as_array(torch.stack([torch.stack([module.weight, module.bias]) for module in modules]))

    return Network(
        positions=as_array(transformer.positions.weight),
        query=linear("query_key_value", slice(size)),
        key_value=linear("query_key_value", slice(size, None)),
        merge=linear("merge"),
        widen=linear("widen"),
        narrow=linear("narrow"),
        attention_norm=norm("attention_norm"),
        output_norm=norm("output_norm"),
        heads=layers[0].heads,
        cache=lazy_zeros((user_count, len(layers), positions, 2 * size)),
    )
