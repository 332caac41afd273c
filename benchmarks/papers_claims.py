"""Test both papers' tables, with and without context, and their ablations, as paired differences over three seeds.

    python benchmarks/papers_claims.py DATASET FOLDER [CONFIG_FILE ...]

Every model has its default settings and three epochs, or two with context. Run it again to resume.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from command_line import make_parser

import recbole_mindsim as rm
from recbole_mindsim.model.evaluator.intervals import Estimate, holm, over_seeds_and_users
from recbole_mindsim.runs.folder import RunFolder
from recbole_mindsim.studies.grid import metrics_per_impression, run_folder


class Claim(NamedTuple):
    """A paper says that ``model`` beats each of ``rivals``. ``metric`` is one of the paper's that we can compute."""

    model: str
    metric: str
    rivals: list[str]

    def with_suffix(self, suffix: str) -> "Claim":
        """Return the same claim for models whose labels end in ``suffix``, which has the form ``+key=value``."""
        return Claim(self.model + suffix, self.metric, [rival + suffix for rival in self.rivals])


MINDSIM_TABLE = Claim("MINDSim", "mrr@10", ["FM", "DeepFM", "BPR", "NCF", "SASRec", "GAUM"])
CAUM_TABLE = Claim(
    "CAUM", "auc", ["GRU", "NAML", "NPA", "NRMS", "LSTUR", "KRED", "DKN", "HiFiArk", "FIM", "GNewsRec"]
)
MINDSIM_ABLATIONS = Claim(
    "MINDSim", "auc", ["MINDSim+encoder=false", "MINDSim+decoder=false", "MINDSim+decoding=greedy"]
)
CAUM_ABLATIONS = Claim(
    "CAUM",
    "auc",
    [
        "CAUM+candidate_self_attention=false",
        "CAUM+candidate_cnn=false",
        "CAUM+candidate_self_attention=false+candidate_cnn=false+candidate_pooling=false",
    ],
)
# To save time, CAUM with context meets only the three best baselines of its paper's table.
CLAIMS_WITH_CONTEXT = [MINDSIM_TABLE, Claim("CAUM", "auc", ["NRMS", "LSTUR", "GNewsRec"])]

Metrics = dict[str, dict[str, np.ndarray]]
"""For each model's label and each metric, the values as [seeds, test impressions]."""


def read_test_metrics(folder: Path, labels: list[str], seeds: list[int]) -> tuple[Metrics, np.ndarray]:
    """Return the metrics of each test impression that can be ranked, and the user of each of those impressions."""
    split = rm.load(run_folder(folder, "Random", seeds[0])).training_split()  # all runs have the same split
    test_rows = split.rows("test")
    users = split.log.user[test_rows[split.log.rankable[test_rows]]]
    metrics = {}
    for label in labels:
        runs = [RunFolder.open(run_folder(folder, label, seed)) for seed in seeds]
        metrics[label] = metrics_per_impression(runs, split, ["auc", "mrr@10"])
    return metrics, users


def print_table(models: dict[str, dict], context_suffix: str) -> None:
    """Print a row for each of the benchmark's ``models``. A model's run with context shares its row."""
    print("| Model | Validation AUC | Test AUC | nDCG@10 | Test AUC with context |")
    for label, figures in models.items():
        if label.endswith(context_suffix):
            continue
        auc = Estimate.read(figures["test"]["auc"])
        ndcg = Estimate.read(figures["test"]["ndcg@10"])
        with_context = models.get(label + context_suffix)
        context_cell = f"{Estimate.read(with_context['test']['auc']):.3f}" if with_context else ""
        print(f"| {label} | {figures['valid']:.3f} | {auc:.3f} | {ndcg.value:.3f} | {context_cell} |")


def print_claim(claim: Claim, metrics: Metrics, users: np.ndarray) -> None:
    """Print the model's lead over each rival, with p-values that Holm's method corrects within the claim."""
    leads = {}
    p_values = {}
    for rival in claim.rivals:
        differences = metrics[claim.model][claim.metric] - metrics[rival][claim.metric]
        leads[rival], p_values[rival] = over_seeds_and_users(differences, users)
    print(f"{claim.model} less each, in {claim.metric}, with Holm's p")
    for rival, corrected_p in holm(p_values).items():
        print(f"  {rival:36} {leads[rival]:+.3f}  p={corrected_p:.3f}")


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    parser.add_argument("dataset")
    parser.add_argument("folder", type=Path)
    parser.add_argument("config_files", nargs="*", default=[], help="YAML files of settings, or presets")
    parser.add_argument("--seeds", type=int, default=3, help="how often each model is trained")
    parser.add_argument("--epochs", type=int, default=3, help="of a model without context")
    parser.add_argument("--context_epochs", type=int, default=2, help="of a model with context")
    return parser.parse_intermixed_args()


def main() -> None:
    arguments = parse_arguments()
    context_suffix = f"+context=true+epochs={arguments.context_epochs}"
    claims = [MINDSIM_TABLE, CAUM_TABLE, MINDSIM_ABLATIONS, CAUM_ABLATIONS]
    claims += [claim.with_suffix(context_suffix) for claim in CLAIMS_WITH_CONTEXT]
    labels = [label for claim in claims for label in (claim.model, *claim.rivals)]

    summary = rm.benchmark(
        models=list(dict.fromkeys(labels)),
        num_seeds=arguments.seeds,
        dataset=arguments.dataset,
        output=arguments.folder,
        config_files=arguments.config_files,
        epochs=arguments.epochs,
        ranking_only=True,
        show_progress=False,
    )
    metrics, users = read_test_metrics(arguments.folder, list(summary["models"]), summary["seeds"])
    print_table(summary["models"], context_suffix)
    for claim in claims:
        print_claim(claim, metrics, users)


if __name__ == "__main__":
    main()
