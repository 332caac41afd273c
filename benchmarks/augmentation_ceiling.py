"""How near does a model come to the simulator when it learns from simulated users alone? On validation data.

    python benchmarks/augmentation_ceiling.py RUN [MODEL ...]

Each row changes one thing, to show where the rest is lost. Three seeds; the differences are paired.
"""

import sys
import tempfile

import numpy as np
import torch

import recbole_mindsim as rm
from recbole_mindsim.data.splits import Split
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.evaluator.intervals import over_seeds_and_users
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.model.trainer.impressions import NewsTrainer
from recbole_mindsim.studies.augment.added_users import AddedUsers

SEEDS, FEW, MANY = (2020, 2021, 2022), 12_000, 48_000


def ndcg(model, data: NewsDataset) -> np.ndarray:
    valid = data.part("valid")
    return Ranking(score_impressions(model, valid), data.log.labels.take(valid.rows).values).metric("ndcg@10")


def learned(name: str, split: Split, seed: int) -> np.ndarray:
    """From the added users alone, if ``split`` has any."""
    kind = find_model(name)
    with tempfile.TemporaryDirectory() as work:
        config = NewsConfig(
            kind.cls, kind.settings({"seed": seed, "show_progress": False}), checkpoint_dir=work
        )
        data = NewsDataset(config, split)
        train = data.part("train")
        if split.log.simulated.any():
            train.rows = train.rows[~split.log.real[train.rows]]
        torch.manual_seed(seed)
        NewsTrainer(config, model := kind.cls(config, data)).fit(train, data.part("valid"))
    return ndcg(model, data)


def recipes(run, split: Split, seed: int) -> dict[str, Split]:
    def users(count: int, clicks: str) -> AddedUsers:
        settings = run.settings.model_copy(update={"seed": seed, "simulated_clicks": clicks})
        return AddedUsers.simulated(split, run, count, settings)

    tried = [(FEW, "sampled"), (FEW, "greedy"), (FEW, "taste"), (MANY, "taste")]
    added = {f"{count:,} users, {clicks}": users(count, clicks) for count, clicks in tried}
    return {"the real users": split} | {name: own.added_to(split) for name, own in added.items()}


def main(folder: str, *models: str) -> None:
    run, found = rm.load(folder, show_progress=False), {}
    whole = run.own_split()
    split, valid = whole.take(np.flatnonzero(whole.part < 2)), whole.rows("valid")
    ceiling, users = ndcg(*run.restore(split)), whole.log.user[valid[whole.log.rankable[valid]]]
    print(f"Validation nDCG@10 on {whole.log.title}. The simulator's own is {ceiling.mean():.3f}.")
    for seed in SEEDS:
        for recipe, own in recipes(run, split, seed).items():
            for name in models or ["STAMP"]:
                found.setdefault((name, recipe), []).append(learned(name, own, seed))
    for (name, recipe), values in found.items():
        behind = over_seeds_and_users(np.array(values) - ceiling, users)[0]
        print(f"  {name}, {recipe:32}{np.mean(values):.3f}; less the simulator's {behind:+.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
