"""Target clicks a second in training: MINDSim's click stage against RecBole's stock SASRec.

Both get the same synthetic clicks, width, depth, heads, dropout and batch size, and RecBole's own training
loop. SASRec is timed with its BPR loss, the faster of its two, and with the sequence length that just
holds the longest user's clicks, so that it pads no more than it must. Both use a GPU if there is one.
"""

import contextlib
import itertools
import tempfile
from pathlib import Path

import numpy as np
import torch
from measure import machine, median_seconds
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.sequential_recommender import SASRec
from recbole.trainer import Trainer
from worlds.world import World, WorldSettings

import recbole_mindsim
from recbole_mindsim.data.splits import split_log
from recbole_mindsim.features.dataset import NewsDataset
from recbole_mindsim.model.lookup import find_model
from recbole_mindsim.model.trainer.config import NewsConfig
from recbole_mindsim.model.trainer.mindsim import MINDSimTrainer, user_vectors

WORLD = WorldSettings(users=1500, impressions_per_user=6, candidates=37, news=6000)
BATCH_SIZES = (128, 2048)  # our default, and RecBole's


def mindsim_rate(layers: int, batch: int) -> tuple[float, NewsDataset]:
    kind = find_model("MINDSim")
    settings = kind.settings({"n_layers": layers, "train_batch_size": batch})
    config = NewsConfig(kind.cls, settings, checkpoint_dir=".")
    data = NewsDataset(config, split_log(World(WORLD).log(), settings)).part("train")
    trainer = MINDSimTrainer(config, kind.cls(config, data).to(config["device"]))
    trainer.users = user_vectors(trainer.model, data)
    seconds = median_seconds(lambda: trainer._train_epoch(data, 0), repeats=7)
    return data.log.clicks.lengths[data.rows].sum() / seconds, data


def sasrec_rate(layers: int, data: NewsDataset) -> tuple[float, int]:
    clicks = data.log.clicks.take(data.rows)
    rows = data.rows[clicks.owners()]
    lines = map(
        "{}\t{}\t{}".format, data.log.user[rows], clicks.values, data.log.time[rows] - data.log.time.min()
    )
    Path("clicks").mkdir(exist_ok=True)
    Path("clicks/clicks.inter").write_text(
        "\n".join(["user_id:token\titem_id:token\ttimestamp:float", *lines])
    )
    length = min(50, int(np.bincount(data.log.user[rows]).max()))
    settings = {
        "data_path": ".",
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        "eval_args": {"split": {"RS": [0.98, 0.01, 0.01]}, "order": "TO", "group_by": None},
        "n_layers": layers,
        "n_heads": 2,
        "hidden_size": 64,
        "inner_size": 256,
        "hidden_dropout_prob": data.settings.dropout,
        "attn_dropout_prob": 0.0,
        "train_batch_size": data.settings.train_batch_size,
        "MAX_ITEM_LIST_LENGTH": length,
        "loss_type": "BPR",
    }
    config = Config("SASRec", "clicks", config_dict=settings)
    loader, _, _ = data_preparation(config, create_dataset(config))
    trainer = Trainer(config, SASRec(config, loader.dataset).to(config["device"]))
    return len(loader.dataset) / median_seconds(lambda: trainer._train_epoch(loader, 0), repeats=1), length


def main() -> None:
    recbole_mindsim.register()  # which also lets RecBole's own Config run on NumPy 2
    torch.autograd.set_detect_anomaly(False)  # importing RecBole's sequential models turned it on
    print(f"Synthetic clicks; {machine()}")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for layers, batch in itertools.product((1, 3), BATCH_SIZES):
            ours, data = mindsim_rate(layers, batch)
            stock, length = sasrec_rate(layers, data)
            print(
                f"{layers} layers, batches of {batch}: MINDSim {ours:,.0f} target clicks a second, "
                f"SASRec (length {length}) {stock:,.0f}, ratio {ours / stock:.1f}"
            )


if __name__ == "__main__":
    main()
