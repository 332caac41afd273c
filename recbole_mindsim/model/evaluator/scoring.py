"""Computes a model's scores for all impressions of a dataset."""

import numpy as np
import torch
from tqdm import tqdm

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.data.ragged import Ragged, length_groups
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender


@torch.no_grad()
def score_impressions(model: NewsRecommender, data: NewsDataset, show_progress: bool = False) -> Ragged:
    """Return a list of scores for each impression of ``data``. Impressions and candidates keep their logged order."""
    model.eval()
    lengths = data.log.candidates.lengths[data.rows]
    scores = Ragged.from_lengths(np.empty(lengths.sum(), np.float32), lengths)
    # Impressions of similar length share a batch, so that little of it is padding.
    # Each group holds the indices in ``data`` of one batch's impressions.
    groups = length_groups(lengths, data.settings.eval_batch_size)
    # These are extra fields of the batches, with a row for each impression. Most models have none.
    precomputed = model.precomputed_fields(data)
    for group in tqdm(groups, desc="Scoring", disable=not show_progress, leave=False, delay=1):
        batch = data[group].to(model.device)
        batch.interaction.update({name: values[group] for name, values in precomputed.items()})
        batch_scores = model.predict(batch)[batch.candidates > 0]
        # ``places`` gives the indices in ``values`` of everything in these lists.
        scores.values[scores.places(group)] = batch_scores.float().cpu().numpy()
    if not np.isfinite(scores.values).all():
        raise InputError(
            f"{type(model).__name__} gave scores that are not finite. Try a lower --learning_rate."
        )
    return scores
