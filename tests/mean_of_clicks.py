"""The least that a user model has to do: a reader is the mean of what they have read."""

import numpy as np
import torch

from recbole_mindsim.simulator.users.interface import UserModel, Users


class MeanOfClicks(UserModel):
    def users(self, count):
        return RunningMeans(self.catalogue.news_vectors, count)


class RunningMeans(Users):
    def __init__(self, news_vectors, count):
        self.table = news_vectors
        self.sums = np.zeros((count, news_vectors.shape[1]))
        self.counts = np.zeros((count, 1))

    def start(self, rows, population):
        self.sums[rows] = self.counts[rows] = 0
        self.read(rows, population.histories.padded(np.arange(len(rows))))

    def scores(self, rows, news):
        means = self.sums[rows] / np.maximum(self.counts[rows], 1)
        return torch.tensor(np.einsum("uns,us->un", self.table[news], means), dtype=torch.float32)

    def read(self, rows, clicks):
        self.sums[rows] += self.table[clicks].sum(axis=1)
        self.counts[rows] += (clicks > 0).sum(axis=1, keepdims=True)
