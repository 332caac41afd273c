"""The settings with which ``stored/`` was made. The tests ask for the same again."""

import torch

from recbole_mindsim import NewsRecommender


class Weighted(NewsRecommender):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.weights = torch.nn.Parameter(torch.full([self.settings.embedding_size], 0.1))

    def score(self, batch):
        return (self.news(batch.candidates) * self.news(batch.history).sum(dim=1)[:, None]) @ self.weights


SMALL = {"text_model": "text-model", "embedding_size": 8, "epochs": 3, "show_progress": False}
MINDSIM = {"history_epochs": 1, "gan_steps": 5, "gan_components": 1}
RUNS = {
    "ranker": ("NRMS", "log", {"popularity": True}),
    "ranker-of-atomic": ("STAMP", "atomic", {"protocol": "paper"}),
    "ranker-of-plain": ("FM", "plain", {}),
    "ranker-own": (Weighted, "log", {"earlier_clicks": False}),
}
BENCHMARK = {"models": "FM,BPR", "num_seeds": 1, "trials": 2, "dataset": "log"}
TUNE = {"model": "FM", "trials": 3, "dataset": "log"}
