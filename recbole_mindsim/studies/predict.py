"""Defines the command ``predict``, which ranks a log's candidates with a trained run and writes a submission.

``RESULT``, ``SCORES`` and ``WEIGHTS`` name the files of metrics, of scores and of a model's weights, and
``PREDICTION`` names the submission. An impression is *rankable* if it has both a click and a non-click.
"""

from pathlib import Path
from typing import Any

import numpy as np

from recbole_mindsim.core.errors import InputError
from recbole_mindsim.core.outputs import require_free, staged
from recbole_mindsim.core.resolve import PER_MODEL, checked
from recbole_mindsim.core.settings import Folder
from recbole_mindsim.core.storage import write_json
from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.sources import Dataset
from recbole_mindsim.data.splits import PARTS, Split
from recbole_mindsim.model.evaluator.ranking import Ranking
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.runs.folder import RESULT, SCORES, WEIGHTS, RunSource, earlier_files
from recbole_mindsim.runs.run import Run, load
from recbole_mindsim.runs.score_files import PREDICTION, in_input_order, write_prediction, write_scores
from recbole_mindsim.studies.arguments import ConfigFiles, gather, output_folder
from recbole_mindsim.studies.report import console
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
    """Rank every impression of a log, or of its test part, without labels, and write a leaderboard's submission.

    Args:
        run: A run folder, or the loaded run.
        dataset: A path, a name such as ``MINDsmall``, or a ``Log``; by default the bundled synthetic log.
        refit: First train again on all days of the run's own log, for the epochs that validation chose.
        model: The class of a run folder's model, if it is your own.
        output: The folder to write; by default a new one in ``saved``.
        config_files: YAML files of settings, or the names of presets.
        **settings: These take the place of the run's stored settings.

    Returns:
        The counts and, if the log has labels, the metrics under ``test``.

    Example:
        >>> recbole_mindsim.predict("saved/nrms", dataset="MINDlarge_test.zip")
    """
    given, dataset = gather(config_files, settings, dataset, for_training=False)
    # The run decides the model, so a config file's choice of model and its sections for each model are dropped.
    given = {key: value for key, value in given.items() if key not in ("model", PER_MODEL)}
    trained = load(run, model, **given)
    output = output_folder(output, "prediction")
    require_free(output, trained.settings.overwrite)
    if (output / WEIGHTS).exists():
        raise InputError(f"{output} is a run folder, whose {RESULT} would be lost. Name another --output.")
    # With ``test_set``, only the test part of a log in parts is wanted, and it need not have labels.
    log = trained.read(dataset, test_set=True)
    if log.clicks_only:
        raise InputError(
            f"{log.name} holds clicks alone, so there are no lists to rank. "
            "For lists without labels, give the log an empty clicked column."
        )
    stale_files = _stale_files(output, trained)
    # The files in ``draft`` move into ``output`` on success.
    with staged(output, PREDICTION, trained.settings.overwrite, stale_files) as draft:
        if refit:
            trained = _refit(trained, draft / "refit")
        # This gives the trained model, and the log as that model reads it. Without ``earlier_clicks`` it sees no
        # label of the days that it scores, as on a leaderboard.
        ranker, all_data = trained.restore(_split_for_ranking(log), earlier_clicks=False)
        data = all_data.part("test")
        scores = score_impressions(ranker, data, trained.settings.show_progress)
        ranked = log.take(data.rows)
        # These are the impressions' ids and scores, in the order of the user's files.
        ids_and_scores = in_input_order(log, data.rows, scores)
        # The log's origin is its file format, which decides the format of the submission.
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
            result["test"] = _mean_metrics(scores, ranked, trained.settings.metric_names)
            result["left_out"] = int((~ranked.rankable).sum())
            write_json(draft / RESULT, result)
    return console.Summary(result | {"output": str(output)}, console.predict)


def _stale_files(output: Path, run: Run) -> list[str]:
    """Return glob patterns for what an earlier prediction left in ``output``, to be deleted.

    Nothing is deleted if ``run`` is itself the run that the earlier prediction refitted.
    """
    refit_folder = output / "refit"
    refit_patterns = earlier_files(refit_folder, run.settings.text_model)
    if run.path.resolve() == refit_folder.resolve():
        return []
    return [RESULT, *(f"refit/{pattern}" for pattern in refit_patterns)]


def _split_for_ranking(log: Log) -> Split:
    """Return a split whose test part is what has to be ranked: the log's test part if it has one, or else all of it.

    In the plain format, a user's earlier clicks are in the rows before the test part, so those rows are kept as the
    training part.
    """
    # ``in_dev`` marks the impressions that the log's files set aside for testing. ``in_valid`` is None unless the
    # files set aside a validation part too.
    has_test_part = log.in_valid is not None or (log.origin == "plain" and log.in_dev.any())
    if not has_test_part:
        return Split.whole(log, "test")
    # A split holds each impression's part as an index into ``PARTS``: "train", "valid" or "test".
    parts = np.where(log.in_dev, PARTS.index("test"), PARTS.index("train"))
    return Split(log, parts.astype(np.int8))


def _mean_metrics(scores: Ragged, log: Log, names: list[str]) -> dict[str, float]:
    """Return the mean of each metric over the impressions of ``log`` that can be ranked."""
    ranking = Ranking(scores, log.labels.values == 1)
    return {name: float(ranking.metric(name).mean()) for name in names}


def _refit(run: Run, output: Path) -> Run:
    """Train the run's model again on all days of its log, into the folder ``output``.

    No days are left to validate on, so it keeps what validation chose for ``run``: the numbers of epochs, the weight
    of any simulated users, and whether the projection from text to article vectors is fitted on those users too.
    """
    log = run.training_split().log
    # The result's "best" holds the numbers of epochs that validation chose, by the names of their settings.
    settings = run.settings.for_ranking().model_copy(update=run.result["best"])
    simulated_weight = run.result.get("simulated_weight")
    # A number as ``augmentation`` fixes the weight of the simulated users, which validation would otherwise choose.
    if simulated_weight is not None:
        settings = settings.model_copy(update={"augmentation": simulated_weight})
    split = Split.whole(log, "train")
    projects_added = run.result.get("simulated_projection", False)
    return train_run(run.kind, settings, split, run.dataset, output, projects_added=projects_added)
