"""MINDSim (Luo et al., "MINDSim: User Simulator for News Recommenders", WWW 2022).

The model has three parts, which ``trainer/mindsim.py`` trains in turn. The auto-encoder turns a user's history from
before the log into a user vector. The click model predicts clicks from that vector and the user's clicks in the log.
The GAN generates new user vectors.

Departures from the paper:

- The auto-encoder's logits are scaled by 4 / size, and the click model's by a learned factor that starts at 3 / size.
- A clicked article leaves the softmax.
- The user vector can count as several clicks in the encoder's mean.
- By default, a candidate's score is its logit at the decoder's first step.
- Greedy decoding is fed the article that it picked, as in training. It runs for ten steps, or for the largest ``topk``
  if that is more.
- The GAN starts from a Gaussian mixture, works in whitened coordinates, and has a lighter gradient penalty. See
  ``gan.py``.

The inherited ``offsets(batch)`` is what the settings ``popularity`` and ``context`` add to the logits.
"""

import numpy as np
import torch
from recbole.config import Config
from torch import Tensor

from recbole_mindsim.data.ragged import Ragged, length_groups, windows
from recbole_mindsim.features.batch import Batch, ReaderBatch, Tensors
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.base import NewsRecommender
from recbole_mindsim.model.mindsim.settings import MINDSimSettings

_MIN_GREEDY_STEPS = 10


class MINDSim(NewsRecommender):
    """Holds the three parts. Only the click model has gradients, except while a trainer works on another part."""

    settings: MINDSimSettings

    def __init__(self, config: Config, dataset: NewsDataset) -> None:
        super().__init__(config, dataset)
        self.autoencoder = self.settings.autoencoder().requires_grad_(False)
        self.clicks = self.settings.click_model()
        self.generator = self.settings.generator().requires_grad_(False)

    @torch.no_grad()
    def users(self, history: Tensor) -> Tensor:
        """Return the frozen auto-encoder's user vectors [batch, size] for the articles ``history`` [batch, length]."""
        return self.autoencoder.eval().users(self.news(history), history > 0)

    def interest(self, batch: Batch) -> Tensor:
        """Return each impression's interest [batch, size], the encoder's summary of what the user clicked before it."""
        if "interest" in batch:  # from ``precomputed_fields``
            return batch["interest"]
        # ``prior_history`` holds the user's clicks from before the log, and ``log_clicks`` those within it so far.
        present = batch.log_clicks > 0
        users = self.users(batch.prior_history)
        interests = self.clicks.interests(users, self.news(batch.log_clicks), present)
        click_counts = present.sum(dim=1)
        return interests[torch.arange(len(present)), click_counts]

    def precomputed_fields(self, data: NewsDataset) -> dict[str, Tensor]:
        """Compute ``interest`` for all impressions of ``data``, with one pass of the encoder for each reader."""
        if type(self) is not MINDSim:  # a subclass may compute the interest from other fields of a batch
            return {}
        # For each impression, this is the number of its reader's clicks in the log that the model may see.
        clicks_before = data.past.seen[data.rows]
        readers, reader_of_impression = np.unique(data.log.reader[data.rows], return_inverse=True)
        reader_impressions = Ragged.grouped(reader_of_impression, np.arange(len(reader_of_impression)))
        # A reader's pass has to be long enough for the impression that has the most clicks before it.
        click_counts = np.maximum.reduceat(
            clicks_before[reader_impressions.values], reader_impressions.offsets[:-1]
        )
        interest = torch.empty(len(data), self.settings.embedding_size, device=self.device)
        # A group is one batch of readers with similar numbers of clicks, as indices into ``readers``.
        for group in length_groups(click_counts, self.settings.eval_batch_size):
            interests = self._reader_interests(data, readers[group], click_counts[group])
            impressions = reader_impressions.take(group)
            reader_rows = impressions.owners()
            interest[impressions.values] = interests[reader_rows, clicks_before[impressions.values]].to(
                interest
            )
        return {"interest": interest}

    def _reader_interests(self, data: NewsDataset, readers: np.ndarray, click_counts: np.ndarray) -> Tensor:
        """Return each reader's interest before any click in the log and after each, [readers, clicks + 1, size].

        ``readers`` holds their numbers in the log, and ``click_counts`` how many of each one's first clicks to encode.
        """
        # This has a list of each reader's clicks within the log. ``windows`` cuts the start of each into a padded row.
        log_clicks = data.past.clicks
        batch = Tensors.of(
            history=data.log.histories.padded(readers, self.settings.MAX_ITEM_LIST_LENGTH),
            clicks=windows(log_clicks.values, log_clicks.offsets[readers], click_counts),
        ).to(self.device)
        return self.clicks.interests(self.users(batch.history), self.news(batch.clicks), batch.clicks > 0)

    def queries(self, batch: Batch) -> Tensor:
        """Return the decoder's first query [batch, size], whose dot product with an article's vector is its score."""
        no_clicks = self.news(batch.candidates[:, :0])
        return self.clicks.next_query(self.interest(batch), no_clicks)

    def score(self, batch: Batch) -> Tensor:
        return (self.news(batch.candidates) * self.queries(batch)[:, None]).sum(dim=2)

    def predict(self, batch: Batch) -> Tensor:
        """Return the first step's logits [batch, candidates] or, with ``decoding=greedy``, minus the greedy ranks."""
        if self.settings.decoding == "first_step":
            return super().predict(batch)
        vectors = self.news(batch.candidates)
        # ``topk`` holds the metrics' cutoffs, so every rank that a cutoff covers is decoded.
        steps = max(_MIN_GREEDY_STEPS, *self.settings.topk)
        return -self.clicks.greedy_ranks(
            self.interest(batch), vectors, batch.candidates > 0, self.offsets(batch), steps
        )

    def calculate_loss(self, batch: Batch, click_order: Tensor | None = None) -> Tensor:
        """Return the click loss, with one pass of the encoder per impression. ``one_pass_loss`` is the fast form.

        ``click_order`` is as ``ClickModel.loss`` takes it. Logs record no order of clicks, so the default is random.
        """
        if click_order is None:
            click_order = _random_click_order(batch.labels)
        return self.clicks.loss(
            self.news, self.interest(batch), batch.candidates, click_order, self.offsets(batch)
        )

    def one_pass_loss(self, batch: ReaderBatch, users: Tensor) -> Tensor:
        """Return the click loss, with one pass of the encoder per reader.

        ``users`` [readers, size] holds the user vectors of the batch's readers.
        """
        interests = self.clicks.interests(users, self.news(batch.log_clicks), batch.log_clicks > 0)
        # For each impression, ``owner`` is its reader's row, and ``seen`` is how many of their clicks came before it.
        flat_index = batch.owner * interests.size(1) + batch.seen
        interest = interests.flatten(0, 1).index_select(0, flat_index)
        return self.clicks.loss(self.news, interest, batch.candidates, batch.click_order, self.offsets(batch))


def _random_click_order(labels: Tensor) -> Tensor:
    """Return the clicks' columns in ``labels`` plus one, in random order and padded with 0, as [batch, clicks]."""
    random_keys = labels * (1 + torch.rand_like(labels))  # 0 for a non-click, and at least 1 for a click
    sorted_keys, columns = random_keys.sort(dim=1, descending=True)
    most_clicks = int(labels.sum(dim=1).max())
    return torch.where(sorted_keys > 0, columns + 1, 0)[:, :most_clicks]
