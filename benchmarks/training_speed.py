"""Measure target clicks a second in training: MINDSim's click stage against RecBole's stock SASRec.

    python benchmarks/training_speed.py

Both get the same synthetic clicks, width, depth, heads, dropout and batch size, and RecBole's own training
loop. SASRec is timed with its BPR loss, the faster of its two, and with the sequence length that just
holds the longest user's clicks, so that it pads no more than it must. Both use a GPU if there is one.
"""

import argparse
import contextlib
import itertools
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from command_line import add_text_model_flag, make_parser, text_model_setting
from measure import describe_machine, median_seconds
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

LONGEST_SEQUENCE = 50  # RecBole's default
RECBOLE_DATASET = "clicks"


def time_mindsim(world: WorldSettings, overrides: dict, repeats: int) -> tuple[float, NewsDataset]:
    """Return MINDSim's target clicks a second on the world's log, and the training part that it was timed on."""
    kind = find_model("MINDSim")
    settings = kind.settings(overrides)
    config = NewsConfig(kind.cls, settings, checkpoint_dir=".")
    train_data = NewsDataset(config, split_log(World(world).log(), settings)).part("train")
    trainer = MINDSimTrainer(config, kind.cls(config, train_data).to(config["device"]))
    trainer.users = user_vectors(trainer.model, train_data)
    seconds = median_seconds(lambda: trainer._train_epoch(train_data, 0), repeats)
    return train_data.log.clicks.lengths[train_data.rows].sum() / seconds, train_data


def write_recbole_dataset(train_data: NewsDataset) -> int:
    """Write the clicks as an atomic file below the current folder. Return the most clicks that one user has."""
    log = train_data.log
    clicks = log.clicks.take(train_data.rows)
    impression_of_click = train_data.rows[clicks.owners()]
    users = log.user[impression_of_click]
    times = log.time[impression_of_click] - log.time.min()  # RecBole's float32 is too coarse for Unix times

    lines = ["user_id:token\titem_id:token\ttimestamp:float"]
    for user, article, time in zip(users, clicks.values, times, strict=True):
        lines.append(f"{user}\t{article}\t{time}")
    Path(RECBOLE_DATASET).mkdir(exist_ok=True)
    Path(RECBOLE_DATASET, f"{RECBOLE_DATASET}.inter").write_text("\n".join(lines))
    return int(np.bincount(users).max())


def time_sasrec(layers: int, train_data: NewsDataset) -> tuple[float, int]:
    """Return SASRec's target clicks a second on the clicks of ``train_data``, and its sequence length."""
    most_clicks = write_recbole_dataset(train_data)
    sequence_length = min(LONGEST_SEQUENCE, most_clicks)
    settings = {
        "data_path": ".",
        "load_col": {"inter": ["user_id", "item_id", "timestamp"]},
        "eval_args": {"split": {"RS": [0.98, 0.01, 0.01]}, "order": "TO", "group_by": None},
        "n_layers": layers,
        "n_heads": 2,
        "hidden_size": 64,
        "inner_size": 256,
        "hidden_dropout_prob": train_data.settings.dropout,
        "attn_dropout_prob": 0.0,
        "train_batch_size": train_data.settings.train_batch_size,
        "MAX_ITEM_LIST_LENGTH": sequence_length,
        "loss_type": "BPR",
    }
    config = Config("SASRec", RECBOLE_DATASET, config_dict=settings)
    loader, _, _ = data_preparation(config, create_dataset(config))
    trainer = Trainer(config, SASRec(config, loader.dataset).to(config["device"]))
    seconds = median_seconds(lambda: trainer._train_epoch(loader, 0), repeats=1)
    return len(loader.dataset) / seconds, sequence_length


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("--users", type=int, default=1500, help="in the log")
    parser.add_argument("--articles", type=int, default=6000, help="in the log")
    parser.add_argument("--layers", type=int, nargs="+", default=[1, 3], help="the depths to time")
    parser.add_argument(
        "--batch_sizes", type=int, nargs="+", default=[128, 2048], help="by default ours and RecBole's"
    )
    parser.add_argument("--repeats", type=int, default=7, help="the epochs behind MINDSim's median")
    add_text_model_flag(parser)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    del sys.argv[1:]  # RecBole's Config would take our flags for its settings
    world = WorldSettings(
        users=arguments.users, impressions_per_user=6, candidates=37, news=arguments.articles
    )
    text_settings = text_model_setting(arguments)
    recbole_mindsim.register()  # which also lets RecBole's own Config run on NumPy 2
    torch.autograd.set_detect_anomaly(False)  # importing RecBole's sequential models turned it on
    print(f"Synthetic clicks; {describe_machine()}")
    # RecBole writes its logs into the current folder.
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for layers, batch_size in itertools.product(arguments.layers, arguments.batch_sizes):
            overrides = {"n_layers": layers, "train_batch_size": batch_size, **text_settings}
            mindsim_speed, train_data = time_mindsim(world, overrides, arguments.repeats)
            sasrec_speed, sequence_length = time_sasrec(layers, train_data)
            print(
                f"{layers} layers, batches of {batch_size}: MINDSim {mindsim_speed:,.0f} target clicks a second, "
                f"SASRec (length {sequence_length}) {sasrec_speed:,.0f}, ratio {mindsim_speed / sasrec_speed:.1f}"
            )


if __name__ == "__main__":
    main()
