"""Every model of all_models.yaml with and without context, and the papers' claims as paired differences.

python benchmarks/all_models.py DATASET FOLDER
"""

import sys
from pathlib import Path

import yaml

import recbole_mindsim as rm
from recbole_mindsim.model.evaluator.intervals import Estimate, holm, over_seeds_and_users
from recbole_mindsim.runs.folder import RunFolder
from recbole_mindsim.studies.entries import CONTROLS
from recbole_mindsim.studies.grid import per_impression, run_folder

CONFIG, CONTEXT = Path(__file__).with_suffix(".yaml"), "+context=true+context_width=0"
MODELS = yaml.safe_load(CONFIG.read_bytes())["models"]
# Each paper's model, the metric of its table that we can compare, and the rows that it is said to beat.
CLAIMS = [
    ("MINDSim", "mrr@10", ["FM", "DeepFM", "BPR", "NCF", "SASRec", "GAUM"]),
    ("CAUM", "auc", ["GRU", "NAML", "NPA", "NRMS", "LSTUR", "KRED", "DKN", "HiFiArk", "FIM", "GNewsRec"]),
    ("CAUM", "auc", [name for name in MODELS if name.startswith("CAUM+")]),
    ("MINDSim", "auc", [*(name for name in MODELS if name.startswith("MINDSim+")), "MeanEmbedding"]),
]


def main(dataset: str, folder: Path) -> None:
    labels = [*MODELS, *(name + CONTEXT for name in MODELS if "+" not in name)]
    summary = rm.benchmark(labels, 3, dataset, folder, [CONFIG], show_progress=False)
    rows, seeds = summary["models"], summary["seeds"]
    split = rm.load(run_folder(folder, "Random", seeds[0])).own_split()
    test = split.rows("test")
    users, values = split.log.user[test[split.log.rankable[test]]], {}
    for label in rows:
        runs = [RunFolder.open(run_folder(folder, label, seed)) for seed in seeds]
        values[label] = per_impression(runs, split, ["auc", "mrr@10"])

    def less(first: str, second: str, metric: str = "auc") -> tuple[Estimate, float]:
        return over_seeds_and_users(values[first][metric] - values[second][metric], users)

    print("| Model | Validation AUC | Test AUC | MRR | nDCG@10 | With context: test AUC | Its paired gain |")
    for label in (label for label in rows if not label.endswith(CONTEXT)):
        own, other = rows[label], rows.get(label + CONTEXT)
        auc, mrr, ndcg = (Estimate.read(own["test"][name]) for name in ("auc", "mind_mrr", "ndcg@10"))
        more = (
            f"{other['test']['auc']['value']:.3f} | {less(label + CONTEXT, label)[0]:+.3f}" if other else "|"
        )
        print(f"| {label} | {own['valid']:.3f} | {auc:.3f} | {mrr.value:.3f} | {ndcg.value:.3f} | {more} |")
    leads = {label: less(label, "Random")[0] for label in rows if label not in CONTROLS}
    least = min(leads, key=lambda label: leads[label].low)
    print(f"The least lead over Random is {least}'s {leads[least]:+.3f}")
    for model, metric, others in CLAIMS:
        for suffix in ("", CONTEXT) if others[0] + CONTEXT in rows else ("",):
            found = {other: less(model + suffix, other + suffix, metric) for other in others}
            print(f"{model}{suffix} less each, in {metric}, with Holm's p")
            for other, p in holm({other: own[1] for other, own in found.items()}).items():
                print(f"  {other:32} {found[other][0]:+.3f}  p={p:.3f}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
