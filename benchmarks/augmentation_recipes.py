"""Other recipes for simulated users, scored on validation data alone.

python benchmarks/augmentation_recipes.py DATASET REAL_USERS [--key=value ...]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from recbole_mindsim.augmentation.added_users import AddedUsers
from recbole_mindsim.cli.main import parse
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.sources import read_log
from recbole_mindsim.data.splits import Split, sample_training_users, split_log
from recbole_mindsim.evaluator.intervals import over_seeds_and_users
from recbole_mindsim.evaluator.ranking import Ranking
from recbole_mindsim.evaluator.scoring import score_impressions
from recbole_mindsim.inputs.batching import Batches
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.jobs.pipeline import data_settings, simulator_for
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.simulator.replay import Borrowed, simulated_labels
from recbole_mindsim.simulator.stored import Simulator
from recbole_mindsim.trainer.config import NewsConfig
from recbole_mindsim.trainer.impressions import NewsTrainer

MODELS, SEEDS, USERS, DRAWS = ("FM", "BPR"), range(2020, 2025), 1000, 16


class Weighted(NewsTrainer):
    """The loss on simulated users counts a fifth."""

    def batch_loss(self, batch):
        scores, added = self.model.predict(batch), self.simulated[batch.user]
        return sum(
            weight * rows.float().mean() * self.model.loss(scores[rows], type(batch)(batch[rows].interaction))
            for weight, rows in ((1, ~added), (0.2, added))
            if rows.any()
        )


def soft(split: Split, paper: AddedUsers, run, seed: int) -> type[NewsTrainer]:
    """A trainer with soft labels: its loss is the mean over many draws of the simulated users' clicks."""
    simulator, rng = Simulator(run.path), np.random.default_rng([seed, USERS])
    users = simulator.new_users(USERS, rng)  # those of ``paper``, which starts from this seed
    lists, known = Borrowed(paper.user, paper.rows), run.restore(split)[1]
    draws = [
        Ragged.concatenate([split.log.labels, simulated_labels(simulator, known, users, lists, rng)])
        for _ in range(DRAWS)
    ]

    class Soft(NewsTrainer):
        def batches(self, data, rng):
            plain, rows = super().batches(data, rng), data.rows[data.log.rankable[data.rows]]

            def make(group):
                batch = plain.make(group)
                batch["draws"] = torch.tensor(np.stack([draw.padded(rows[group]) for draw in draws], axis=1))
                return batch

            return Batches(plain.groups, make)

        def batch_loss(self, batch):
            scores, losses = self.model.predict(batch), []
            for labels in batch["draws"].float().unbind(dim=1):
                batch["labels"] = labels
                losses.append(self.model.loss(scores, batch))
            return torch.stack(losses).mean()

    return Soft


def validation(name: str, common, split: Split, trainer=NewsTrainer, pretrain=False) -> np.ndarray:
    kind, model = find_model(name), None
    settings = kind.settings(data_settings(common))
    data = NewsDataset(NewsConfig(kind.cls, settings), split)
    train, valid = data.part("train"), data.part("valid")
    rows, real = train.rows, split.log.real[train.rows]
    torch.manual_seed(settings.seed)
    for train.rows in [rows[~real], rows[real]] if pretrain else [rows]:
        with tempfile.TemporaryDirectory() as work:
            config = NewsConfig(kind.cls, settings, checkpoint_dir=work)
            model = model or kind.cls(config, data)
            stage = trainer(config, model)
            stage.simulated = torch.from_numpy(np.bincount(data.user_numbers, split.log.simulated) > 0)
            stage.fit(train, valid)
    return Ranking(score_impressions(model, valid), split.log.labels.take(valid.rows).values).metric(
        "ndcg@10"
    )


def main(dataset: str, real_users: str, *flags: str) -> None:
    given = parse(list(flags))[1] | {"show_progress": False}
    first = find_model("MINDSim").settings(given)
    whole, found = split_log(read_log(Path(dataset), first), first), {}
    for seed in SEEDS:
        common = first.model_copy(update={"seed": seed})
        sample = sample_training_users(whole, int(real_users), np.random.default_rng([seed, 0]))
        simulator, greedy = (
            simulator_for(sample, common),
            common.model_copy(update={"simulated_clicks": "greedy"}),
        )
        added = [
            AddedUsers.simulated(sample, simulator, count, own)
            for count, own in ((USERS, common), (4 * USERS, common), (USERS, greedy))
        ]
        paper, more, best = (each.added_to(sample) for each in added)
        recipes = {
            "original": {"split": sample},
            "the paper's": {"split": paper},
            "four times the users": {"split": more},
            "greedy clicks": {"split": best},
            "soft labels": {"split": paper, "trainer": soft(sample, added[0], simulator, seed)},
            "a fifth of the weight": {"split": paper, "trainer": Weighted},
            "pre-training, then real": {"split": paper, "pretrain": True},
        }
        for recipe, arguments in recipes.items():
            for name in MODELS:
                found.setdefault((recipe, name), []).append(validation(name, common, **arguments))
    valid = whole.rows("valid")
    users = whole.log.user[valid[whole.log.rankable[valid]]]
    print(f"Gain in validation nDCG@10 over the original {real_users} users of {whole.log.title}")
    for recipe in list(recipes)[1:]:
        gains = (np.subtract(found[recipe, name], found["original", name]) for name in MODELS)
        cells = (f"{over_seeds_and_users(gain, users)[0]:+.4f}" for gain in gains)
        print(f"  {recipe:26}", *(f"{name} {cell}" for name, cell in zip(MODELS, cells, strict=True)))


if __name__ == "__main__":
    main(*sys.argv[1:])
