"""The command ``predict``."""

from pathlib import Path
from typing import Any

import numpy as np

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.splits import Split
from recbole_mindsim.errors import InputError
from recbole_mindsim.evaluator.ranking import Ranking
from recbole_mindsim.evaluator.scoring import score_impressions
from recbole_mindsim.jobs.pipeline import train_run
from recbole_mindsim.runs.folder import RESULT, SCORES, WEIGHTS, earlier_files
from recbole_mindsim.runs.leaderboard import PREDICTION, write_prediction
from recbole_mindsim.runs.run import Run, load
from recbole_mindsim.runs.save import write_scores
from recbole_mindsim.settings.arguments import ConfigFiles, gather, output_folder
from recbole_mindsim.settings.resolve import PER_MODEL, checked
from recbole_mindsim.settings.schema import Folder
from recbole_mindsim.storage import require_free, staged, write_json


@checked
def predict(
    run: Folder,
    dataset: Folder | None = None,
    output: Folder | None = None,
    refit: bool = False,
    model: str | type | None = None,
    config_files: ConfigFiles = (),
    **settings: Any,
) -> dict[str, Any]:
    """Write the ranks of every impression of ``dataset`` as its leaderboard takes them.

    Of a dataset with a test part of its own, that part alone is ranked.

    None of its labels is seen. ``refit`` first trains the run's model again on all days of the run's own
    dataset, for the number of epochs that validation chose.
    """
    given, dataset = gather(config_files, settings, dataset)
    given = {key: value for key, value in given.items() if key not in ("model", PER_MODEL)}
    trained, output = load(run, model, **given), output_folder(output, "prediction")
    require_free(output, trained.settings.overwrite)
    if (output / WEIGHTS).exists():
        raise InputError(f"{output} is a run folder, whose {RESULT} would be lost. Name another --output.")
    log = trained.read(dataset, test_set=True)
    if log.clicks_only:
        raise InputError(
            f"{log.name} holds clicks alone, so there are no lists to rank. "
            "For lists without labels, give the log an empty clicked column."
        )
    stale = [
        RESULT,
        *(f"refit/{pattern}" for pattern in earlier_files(output / "refit", trained.settings.text_model)),
    ]
    with staged(output, PREDICTION, [] if run.resolve() == (output / "refit").resolve() else stale) as draft:
        if refit:
            trained = _refit(trained, draft / "refit")
        ranker, whole = trained.blind().restore(_to_rank(log))
        data = whole.part("test")
        scores, ranked = score_impressions(ranker, data, trained.settings.show_progress), log.take(data.rows)
        write_prediction(draft, log.origin, ranked.impression_ids, scores)
        write_scores(draft / SCORES, ranked.impression_ids, scores)
        result = {
            "format": 1,
            "model": trained.kind.name,
            "dataset": data.description(data.rows),
            "earlier_clicks": False,
            "refit": refit,
            "impressions": len(ranked),
            "impressions_within_training_days": int((ranked.time <= trained.result["training_until"]).sum()),
        }
        if ranked.rankable.any():
            ranking = Ranking(scores, ranked.labels.values == 1)
            result["test"] = {
                name: float(ranking.metric(name).mean()) for name in trained.settings.metric_names
            }
            result["left_out"] = int((~ranked.rankable).sum())
            write_json(draft / RESULT, result)
    return result | {"output": str(output)}


def _to_rank(log: Log) -> Split:
    """A plain log's test part takes its users' past from the parts before it, so those are read with it."""
    has_test_part = log.in_valid is not None or (log.origin == "plain" and log.in_dev.any())
    return Split(log, (2 * log.in_dev).astype(np.int8)) if has_test_part else Split.whole(log, "test")


def _refit(run: Run, output: Path) -> Run:
    log = run.own_split(None).log
    ranking_only = {"ranking_only": True} if hasattr(run.settings, "ranking_only") else {}
    settings = run.settings.model_copy(update=run.result["best"] | ranking_only | {"build_simulator": False})
    return train_run(run.kind, settings, Split.whole(log, "train"), run.dataset, output)
