"""The terms that the settings ``popularity`` and ``context`` add to the score of any model.

A *signal* is a number that is known of a candidate before its impression, such as its age or its recent clicks.
``features/signals.py`` computes them. A batch has ``labels_hidden`` where the clicks that came before it may not be
used, as on a test set without labels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from recbole_mindsim.features.batch import Tensors
from recbole_mindsim.features.inputs import CANDIDATE_INPUTS, INPUTS, TRAITS
from recbole_mindsim.features.signals import CONTEXT, ITEM_CODES, POPULARITY, USER_CODES
from recbole_mindsim.model.layers.response_network import ResponseNetwork

_WEIGHT_SCALE = 10
"""The weights are stored divided by this, so that Adam's small steps move these few numbers far enough."""
_HIDDEN_LABEL_SHARE = 0.25
"""The share of training impressions that are scored as if their labels were hidden."""


class TermSignals(NamedTuple):
    """The signals that a ``SignalTerm`` weighs where labels are known, and those where they are hidden."""

    with_labels: Sequence[str]
    without_labels: Sequence[str]
    initial_weights: list[Any]
    """Those of ``with_labels`` and then of ``without_labels``, as one list or two. Runs store them in this shape."""


# A small log moves the weights little, so they start near where logs put them. They follow the order of CONTEXT. Its
# first six signals are the clicks over expected clicks in the last hour, six hours and day, then the showings in each.
_LATER_CONTEXT_WEIGHTS = [
    -0.1,  # the article's age
    *(-0.4, -0.3, -0.2, -0.2),  # it was shown to this reader at least once, twice, three and four times
    -0.3,  # this reader has read it
    -0.3,  # its similarity to the other candidates
    0,  # this reader's recent clicks on its topic
]
CONTEXT_TERM = TermSignals(
    with_labels=CONTEXT,
    without_labels=CONTEXT,
    initial_weights=[
        [0.1, 0.2, 0.5, 0, 0, 0, *_LATER_CONTEXT_WEIGHTS],
        [0, 0, 0, 0.1, 0, 0, *_LATER_CONTEXT_WEIGHTS],
    ],
)
# POPULARITY is the last day's clicks over expected clicks, and then its showings, which need no labels.
POPULARITY_TERM = TermSignals(
    with_labels=POPULARITY, without_labels=POPULARITY[1:], initial_weights=[0.7, 0.0, 0.1]
)


class SignalTerm(nn.Module):
    """A weighted sum of signals, with one set of weights for known labels and another for hidden ones.

    Training hides the labels of a quarter of the impressions, so that every run can also score an unlabelled log.
    """

    def __init__(self, signal_names: Sequence[str], signals: TermSignals) -> None:
        """``signal_names`` names the columns of ``batch.signals``."""
        super().__init__()
        self.weights = nn.Parameter(torch.tensor(signals.initial_weights) / _WEIGHT_SCALE)
        self._labelled_columns = [signal_names.index(name) for name in signals.with_labels]
        self._unlabelled_columns = [signal_names.index(name) for name in signals.without_labels]
        # The signals that count clicks, and so need labels, are those with "expected clicks" in their names.
        self._needs_no_labels = ["expected clicks" not in name for name in signals.without_labels]

    def forward(self, batch: Tensors) -> Tensor:
        """Return what the signals add to the scores, [batch, candidates]."""
        labels_hidden = batch.labels_hidden
        if self.training:
            draws = torch.rand(len(labels_hidden), device=labels_hidden.device)
            labels_hidden = labels_hidden | (draws < _HIDDEN_LABEL_SHARE)
        weights = (_WEIGHT_SCALE * self.weights).flatten()
        labelled_weights, unlabelled_weights = weights.split(
            [len(self._labelled_columns), len(self._unlabelled_columns)]
        )
        # A signal that counts clicks has a weight of zero where labels are hidden.
        unlabelled_weights = unlabelled_weights * unlabelled_weights.new_tensor(self._needs_no_labels)
        without_labels = batch.signals[..., self._unlabelled_columns] @ unlabelled_weights
        with_labels = batch.signals[..., self._labelled_columns] @ labelled_weights
        return torch.where(labels_hidden[:, None], without_labels, with_labels)


class AttributeTerm(nn.Module):
    """The effects of an article's attributes, and how the user's attributes change them.

    The user's attributes also meet the article's ``TRAITS``, which say what it is about, if those are among the
    signals.
    """

    def __init__(self, signal_names: Sequence[str]) -> None:
        super().__init__()
        self._user_columns = [signal_names.index(name) for name in USER_CODES]
        self._item_columns = [signal_names.index(name) for name in ITEM_CODES]
        self._trait_columns = [signal_names.index(name) for name in TRAITS if name in signal_names]
        self.item_weights = nn.Parameter(torch.zeros(len(ITEM_CODES)))
        self.interactions = nn.Parameter(
            torch.zeros(len(USER_CODES), len(ITEM_CODES) + len(self._trait_columns))
        )

    def forward(self, batch: Tensors) -> Tensor:
        """Return what the attributes add to the scores, [batch, candidates]."""
        user_weights = batch.signals[:, 0, self._user_columns] @ self.interactions
        article_signals = batch.signals[..., self._item_columns + self._trait_columns]
        main_effects = batch.signals[..., self._item_columns] @ (_WEIGHT_SCALE * self.item_weights)
        return main_effects + (article_signals * user_weights[:, None]).sum(dim=2)


class ContextNetwork(nn.Module):
    """The simulator's network for clicks as a term of a ranker's score. It adds nothing where labels are hidden.

    It reads the signals ``INPUTS``, which describe first the candidate and then its reader and list.
    """

    def __init__(self, signal_names: Sequence[str], width: int) -> None:
        super().__init__()
        self.network = ResponseNetwork(count=1, width=width)  # an ensemble with one member
        first_column = signal_names.index(INPUTS[0])
        self._columns = slice(first_column, first_column + len(INPUTS))

    def forward(self, batch: Tensors) -> Tensor:
        """Return what the network adds to the scores, [batch, candidates]."""
        inputs = batch.signals[..., self._columns]
        batch_size, candidate_count, _ = inputs.shape
        # The reader's inputs are the same for all candidates of an impression, so the first candidate's serve.
        # asinh leaves small inputs nearly as they are, and compresses large ones as a logarithm does.
        reader_inputs = inputs[:, 0, len(CANDIDATE_INPUTS) :].asinh()
        candidate_inputs = inputs[..., : len(CANDIDATE_INPUTS)].asinh().flatten(0, 1)
        candidate_rows = torch.arange(batch_size, device=inputs.device).repeat_interleave(candidate_count)
        logits = self.network(reader_inputs, candidate_inputs, candidate_rows)
        return logits.view(batch_size, candidate_count) * ~batch.labels_hidden[:, None]
