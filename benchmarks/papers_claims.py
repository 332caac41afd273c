"""Both papers' tables with and without context, and their ablations, as paired differences over three seeds.

    python benchmarks/papers_claims.py DATASET FOLDER [CONFIG_FILE ...]

Every model has its default settings and three epochs, or two with context. Run it again to resume.
"""

import sys
from pathlib import Path

import recbole_mindsim as rm
from recbole_mindsim.model.evaluator.intervals import Estimate, holm, over_seeds_and_users
from recbole_mindsim.runs.folder import RunFolder
from recbole_mindsim.studies.grid import per_impression, run_folder

CONTEXT = "+context=true+epochs=2"
MODULES = [f"+candidate_{name}=false" for name in ("self_attention", "cnn", "pooling")]
# Each paper's model, the metric of its table that we can compare, and the rows that it is said to beat.
TABLES = [
    ("MINDSim", "mrr@10", ["FM", "DeepFM", "BPR", "NCF", "SASRec", "GAUM"]),
    ("CAUM", "auc", ["GRU", "NAML", "NPA", "NRMS", "LSTUR", "KRED", "DKN", "HiFiArk", "FIM", "GNewsRec"]),
]
ABLATIONS = [
    ("MINDSim", "auc", ["MINDSim+encoder=false", "MINDSim+decoder=false", "MINDSim+decoding=greedy"]),
    ("CAUM", "auc", ["CAUM" + change for change in (*MODULES[:2], "".join(MODULES))]),
]
WITH_CONTEXT = [TABLES[0], ("CAUM", "auc", ["NRMS", "LSTUR", "GNewsRec"])]
"""To save time, CAUM meets only the three best baselines of its own table."""


def main(dataset: str, folder: Path, config_files: list[str]) -> None:
    with_context = [
        (model + CONTEXT, metric, [name + CONTEXT for name in others])
        for model, metric, others in WITH_CONTEXT
    ]
    claims = [*TABLES, *ABLATIONS, *with_context]
    labels = list(dict.fromkeys(name for model, _, others in claims for name in (model, *others)))
    summary = rm.benchmark(
        labels, 3, dataset, folder, config_files, epochs=3, ranking_only=True, show_progress=False
    )
    rows, seeds = summary["models"], summary["seeds"]
    split = rm.load(run_folder(folder, "Random", seeds[0])).own_split()
    test = split.rows("test")
    users, values = split.log.user[test[split.log.rankable[test]]], {}
    for label in rows:
        runs = [RunFolder.open(run_folder(folder, label, seed)) for seed in seeds]
        values[label] = per_impression(runs, split, ["auc", "mrr@10"])

    print("| Model | Validation AUC | Test AUC | nDCG@10 | Test AUC with context |")
    for label in (label for label in rows if not label.endswith(CONTEXT)):
        auc, ndcg = (Estimate.read(rows[label]["test"][name]) for name in ("auc", "ndcg@10"))
        other = rows.get(label + CONTEXT)
        more = f"{Estimate.read(other['test']['auc']):.3f}" if other else ""
        print(f"| {label} | {rows[label]['valid']:.3f} | {auc:.3f} | {ndcg.value:.3f} | {more} |")
    for model, metric, others in claims:
        found = {
            other: over_seeds_and_users(values[model][metric] - values[other][metric], users)
            for other in others
        }
        print(f"{model} less each, in {metric}, with Holm's p")
        for other, p in holm({other: own[1] for other, own in found.items()}).items():
            print(f"  {other:36} {found[other][0]:+.3f}  p={p:.3f}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
