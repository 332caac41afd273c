"""The response model says how a slate and the reader's recent past change what the reader does.

There are four outcomes: clicks, the seconds of reading, staying for another slate, and returning after a visit. Each
has a simple base model, in ``choice.py`` or ``visits.py``, and a ``ResponseNetwork`` whose output is added to that
model's logit or logarithm.

Each network is an ensemble. Its members are fitted on different bootstrap resamples of the log's readers, so their
spread shows how uncertain the fit is. A member is also called a *response*.
"""

import torch
from torch import Tensor, nn

from recbole_mindsim.features.trace_inputs import RestOfList
from recbole_mindsim.model.layers.response_network import ResponseNetwork

ENSEMBLE_SIZE = 5
OUTCOMES = ("clicks", "seconds", "staying", "returning")


class Response(nn.Module):
    """The response network of each outcome, and the facts about the log that are needed to compute their inputs."""

    usual_likeness: Tensor  # the mean similarity of two articles of one logged list
    usual_same_topic: Tensor  # the share of such pairs that have the same topic
    slate_seconds: Tensor  # the time between two slates, for a simulator without a model of visits
    # Whether the log has slates without a click. If it has none, such a slate leaves no trace in the reader's past.
    has_empty_slates: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.clicks = ResponseNetwork(ENSEMBLE_SIZE)
        self.seconds = ResponseNetwork(ENSEMBLE_SIZE)
        self.staying = ResponseNetwork(ENSEMBLE_SIZE)
        self.returning = ResponseNetwork(ENSEMBLE_SIZE)
        for name in ("usual_likeness", "usual_same_topic", "slate_seconds", "has_empty_slates"):
            self.register_buffer(name, torch.zeros(()))

    @property
    def distinct_members(self) -> int:
        """The number of ensemble members that differ. It is 1 if no network has learned anything."""
        # ``last`` holds the weights of a network's output layer, which start at zero.
        has_learned = any(getattr(self, outcome).last.any() for outcome in OUTCOMES)
        return ENSEMBLE_SIZE if has_learned else 1

    def rest_of_list(self, missing: float) -> RestOfList:
        """Describe the ``missing`` articles that would fill a slate up to the length of a logged list.

        They are taken to be as similar to the slate's articles as those of the usual logged list are to each other.
        """
        return RestOfList(float(max(missing, 0)), float(self.usual_likeness), float(self.usual_same_topic))
