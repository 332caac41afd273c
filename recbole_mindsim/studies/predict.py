"""The command ``predict``."""

from pathlib import Path
from typing import Any

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import require_free, staged
from recbole_mindsim.core.resolve import PER_MODEL, checked
from recbole_mindsim.core.settings import Folder
from recbole_mindsim.core.storage import write_json
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.sources import Dataset
from recbole_mindsim.data.splits import Split
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.runs.folder import RESULT, SCORES, WEIGHTS, RunSource, earlier_files
from recbole_mindsim.runs.run import Run, load
from recbole_mindsim.runs.score_files import PREDICTION, in_input_order, write_prediction, write_scores
from recbole_mindsim.studies.arguments import ConfigFiles, gather, output_folder
from recbole_mindsim.studies.train import train_run


@checked
def predict(
    run: RunSource,
    dataset: Dataset | None = None,
    output: Folder | None = None,
    refit: bool = False,
    model: str | type | None = None,
    config_files: ConfigFiles = (),
    **settings: Any,
) -> dict[str, Any]:
    """Rank every impression of a log, or of its test part, as its leaderboard takes them. No label is seen.

    Args:
        run: A run folder, or the loaded run.
        dataset: A path, a name such as ``MINDsmall``, or a ``Log``; by default the bundled synthetic log.
        refit: First train again on all days of the run's own log, for the epochs that validation chose.
        model: The class of a run folder's model, if it is your own.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        **settings: These go over the run's own.

    Returns:
        The counts and, if the log has labels, the metrics under ``test``.

    Example:
        >>> recbole_mindsim.predict("saved/nrms", dataset="MINDlarge_test.zip")
    """
    given, dataset = gather(config_files, settings, dataset, for_training=False)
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
    with staged(
        output,
        PREDICTION,
        trained.settings.overwrite,
        [] if trained.path.resolve() == (output / "refit").resolve() else stale,
    ) as draft:
        if refit:
            trained = _refit(trained, draft / "refit")
        ranker, whole = trained.restore(_to_rank(log), earlier_clicks=False)
        data = whole.part("test")
        scores, ranked = score_impressions(ranker, data, trained.settings.show_progress), log.take(data.rows)
        ids_and_scores = in_input_order(log, data.rows, scores)
        write_prediction(draft, log.origin, *ids_and_scores)
        write_scores(draft / SCORES, *ids_and_scores)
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
    log = run.training_split().log
    settings = run.settings.for_ranking().model_copy(update=run.result["best"])
    if (weight := run.result.get("simulated_weight")) is not None:
        settings = settings.model_copy(update={"augmentation": weight})
    whole, projects_added = Split.whole(log, "train"), run.result.get("simulated_projection", False)
    return train_run(run.kind, settings, whole, run.dataset, output, projects_added=projects_added)
