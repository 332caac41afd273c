"""Show what the response networks have learned, by finding the inputs that move each outcome most.

``OUTCOMES`` names the response's networks: "clicks", "seconds", "staying" and "returning". ``INPUTS`` names their input
columns, which are the ``CANDIDATE_INPUTS`` followed by the ``READER_INPUTS``. A network standardises each input by
subtracting its ``centre`` and multiplying by its ``gain``. One that ``is_zero`` adds nothing to its outcome.
"""

import re

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.features.inputs import CANDIDATE_INPUTS, INPUTS, READER_INPUTS, SCORE
from recbole_mindsim.features.subslates import draw_subslates
from recbole_mindsim.model.evaluator import intervals
from recbole_mindsim.model.evaluator.intervals import Estimate
from recbole_mindsim.model.layers.response_network import ResponseNetwork
from recbole_mindsim.simulator.reader.response import ENSEMBLE_SIZE, OUTCOMES
from recbole_mindsim.studies.fidelity.findings import Findings
from recbole_mindsim.studies.fidelity.study import Study

_MAX_IMPRESSIONS = 1000
_SLOPES_PER_OUTCOME = 6
_ARTICLE_OUTCOMES = ("clicks", "seconds")
"""These outcomes concern one article. The others, staying and returning, concern the reader after a slate."""


def response_slopes(study: Study, rng: np.random.Generator) -> Findings:
    """Return the steepest slopes of each outcome's response network. They have no verdict.

    A slope is the mean change of the network's output when one input rises by its standard deviation. It is measured
    on one random candidate from each of a sample of held-out impressions.
    """
    rows = study.sample_impressions(min_length=1, max_count=_MAX_IMPRESSIONS, rng=rng)
    if not len(rows):
        return Findings()
    signals = study.data.signals
    # This draws a slate of one candidate from each impression. ``news`` is its article, and ``places`` its position.
    sampled = draw_subslates(study.data.log, rows, sizes=1, rng=rng)
    inputs_before_slate = signals.inputs(
        rows, sampled.news.values[:, None], positions=sampled.places.values[:, None]
    )
    # The user model is not run, so its score, which is the input in the column ``SCORE.start``, is missing.
    inputs_before_slate.candidates[..., SCORE.start] = np.nan
    candidate_inputs = inputs_before_slate.candidates[:, 0]

    slopes_by_outcome = {}
    for outcome in OUTCOMES:
        network = getattr(study.simulator.response, outcome)
        is_per_article = outcome in _ARTICLE_OUTCOMES
        # A reader decides whether to stay or return after the slate, so those outcomes take the later inputs.
        reader_inputs = inputs_before_slate.reader if is_per_article else signals.after(rows)
        inputs = torch.tensor(np.column_stack([candidate_inputs, reader_inputs]), device=network.gain.device)
        inputs = torch.where(inputs.isnan(), network.centre, inputs)  # a missing input takes its usual value
        slopes_by_outcome[outcome] = _steepest(_input_slopes(network, inputs, is_per_article))

    figures = {}
    for outcome, slopes in slopes_by_outcome.items():
        for input_name, slope in slopes.items():
            input_key = re.sub("[^a-z0-9]+", "_", input_name)
            figures[f"{outcome}_by_{input_key}"] = slope
    return Findings(figures, extras={"slopes": slopes_by_outcome})


def _input_slopes(network: ResponseNetwork, inputs: Tensor, is_per_article: bool) -> dict[str, Estimate]:
    """Return the slope of every input that the network uses, by the input's name.

    Each column of ``inputs`` [samples, inputs] is moved half a standard deviation up and down. The network is an
    ensemble whose members were fitted on resamples of the readers, so their spread gives the slope's interval.
    """
    if network.is_zero:
        return {}
    slopes = {}
    used_columns = np.flatnonzero(network.gain.cpu().numpy())  # an unused input has a gain of zero
    for column in used_columns:
        half_step = torch.zeros_like(network.gain)
        half_step[column] = inputs[:, column].std().nan_to_num() / 2
        raised_outputs = _mean_outputs(network, inputs + half_step, is_per_article)
        lowered_outputs = _mean_outputs(network, inputs - half_step, is_per_article)
        changes = raised_outputs - lowered_outputs
        slopes[INPUTS[column]] = intervals.around(
            changes.mean(), error=changes.std(ddof=1), freedom=ENSEMBLE_SIZE - 1
        )
    return slopes


def _steepest(slopes: dict[str, Estimate]) -> dict[str, Estimate]:
    """Return the few steepest of the slopes whose interval excludes zero, with the steepest first."""
    significant = [name for name, slope in slopes.items() if slope.low * slope.high > 0]
    significant.sort(key=lambda name: -abs(slopes[name].value))
    return {name: slopes[name] for name in significant[:_SLOPES_PER_OUTCOME]}


def _mean_outputs(network: ResponseNetwork, inputs: Tensor, is_per_article: bool) -> np.ndarray:
    """Return each ensemble member's mean output over ``inputs`` [samples, inputs].

    A row of ``inputs`` holds a candidate's inputs and then its reader's. The candidate's are used only for an outcome
    that concerns an article.
    """
    candidate_inputs, reader_inputs = inputs.split([len(CANDIDATE_INPUTS), len(READER_INPUTS)], dim=1)
    reader_of_candidate = torch.arange(len(inputs), device=inputs.device)
    outputs = network.forward(
        reader_inputs, candidate_inputs if is_per_article else None, reader_of_candidate
    )
    return outputs.mean(dim=1).cpu().numpy()
