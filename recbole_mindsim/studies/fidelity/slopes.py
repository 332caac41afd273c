"""What the response networks have learned, as the inputs that move each outcome most."""

import re

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.features.inputs import INPUTS, OF_CANDIDATE, OF_READER, SCORE
from recbole_mindsim.features.subslates import draw_subslates
from recbole_mindsim.model.behaviour.response import OUTCOMES, RESPONSES, ResponseNetwork
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.studies.fidelity.findings import Findings
from recbole_mindsim.studies.fidelity.study import Study

_IMPRESSIONS, _SHOWN = 1000, 6


def response_slopes(study: Study, rng: np.random.Generator) -> Findings:
    """The mean change of an output when one input rises by its deviation, with the spread of the responses."""
    log, rows, response, found = (
        study.data.log,
        study.lists_of(1, _IMPRESSIONS, rng),
        study.simulator.response,
        {},
    )
    if not len(rows):
        return Findings()
    one = draw_subslates(log, rows, 1, rng)
    before = study.data.signals.inputs(rows, one.news.values[:, None], one.places.values[:, None])
    before.candidates[..., SCORE] = np.nan
    for outcome in OUTCOMES:
        network, is_of_news = getattr(response, outcome), outcome in OUTCOMES[:2]
        reader = before.reader if is_of_news else study.data.signals.after(rows)
        inputs = torch.tensor(np.column_stack([before.candidates[:, 0], reader]), device=network.gain.device)
        inputs = torch.where(inputs.isnan(), network.centre, inputs)
        slopes = {}
        for at in np.flatnonzero(network.gain.cpu().numpy() * (not network.is_zero)):
            step = torch.zeros_like(network.gain)
            step[at] = inputs[:, at].std().nan_to_num() / 2
            higher, lower = (_outputs(network, inputs + sign * step, is_of_news) for sign in (1, -1))
            slopes[INPUTS[at]] = intervals.around(
                (higher - lower).mean(), (higher - lower).std(ddof=1), RESPONSES - 1
            )
        clear = [name for name, slope in slopes.items() if slope.low * slope.high > 0]
        found[outcome] = {
            name: slopes[name] for name in sorted(clear, key=lambda name: -abs(slopes[name].value))[:_SHOWN]
        }
    figures = {
        f"{outcome}_by_{re.sub('[^a-z0-9]+', '_', name)}": slope
        for outcome, own in found.items()
        for name, slope in own.items()
    }
    return Findings(figures, extras={"slopes": found})


def _outputs(network: ResponseNetwork, inputs: Tensor, is_of_news: bool) -> np.ndarray:
    candidates, reader = inputs.split([len(OF_CANDIDATE), len(OF_READER)], dim=1)
    owners = torch.arange(len(inputs), device=inputs.device)
    return network.forward(reader, candidates if is_of_news else None, owners).mean(dim=1).cpu().numpy()
