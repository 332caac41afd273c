"""The command ``predict``."""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged, positions
from recbole_mindsim.data.sources import read_log
from recbole_mindsim.data.splits import PARTS, Split
from recbole_mindsim.data.tables.lists import join_words, row_blocks, write_lines
from recbole_mindsim.errors import InputError
from recbole_mindsim.evaluator.ranking import Ranking
from recbole_mindsim.evaluator.scoring import score_impressions
from recbole_mindsim.jobs.pipeline import train_run
from recbole_mindsim.runs.folder import RESULT
from recbole_mindsim.runs.run import Run, load
from recbole_mindsim.settings.arguments import ConfigFiles, gather, output_folder
from recbole_mindsim.settings.resolve import checked
from recbole_mindsim.settings.schema import Folder
from recbole_mindsim.storage import require_free, staged, write_json

PREDICTION = "prediction.txt"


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
    """Write the ranks of every impression of ``dataset`` as MIND's leaderboard takes them.

    None of its labels is seen. ``refit`` first trains the run's model again on all days of the run's own
    dataset, for the number of epochs that validation chose.
    """
    given, dataset = gather(config_files, settings, dataset)
    given.pop("model", None)
    trained, output = load(run, model, **given), output_folder(output, "prediction")
    require_free(output, trained.settings.overwrite)
    if output.resolve() == run.resolve():
        raise InputError(f"{output} is the run folder, whose {RESULT} would be lost. Name another --output.")
    log = read_log(dataset, trained.settings)
    if log.clicks_only:
        raise InputError(
            f"{log.name} holds clicks alone, so there are no lists to rank. "
            "For lists without labels, give the log an empty clicked column."
        )
    with staged(output, PREDICTION) as draft:
        if refit:
            trained = _refit(trained, draft / "refit")
        blind = replace(trained, settings=trained.settings.model_copy(update={"earlier_clicks": False}))
        scores = score_impressions(*blind.restore(_all_in(log, "test")), trained.settings.show_progress)
        _write_ranks(draft / PREDICTION, log.impression_ids, scores)
        with zipfile.ZipFile(draft / "prediction.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(draft / PREDICTION, PREDICTION)
        result = {
            "format": 1,
            "model": trained.kind.name,
            "dataset": log.description,
            "earlier_clicks": False,
            "refit": refit,
            "impressions": len(log),
            "impressions_within_training_days": int((log.time <= trained.result["training_until"]).sum()),
        }
        if log.rankable.any():
            ranking = Ranking(scores, log.labels.values == 1)
            result["test"] = {
                name: float(ranking.metric(name).mean()) for name in trained.settings.metric_names
            }
            result["left_out"] = int((~log.rankable).sum())
            write_json(draft / RESULT, result)
    return result | {"output": str(output)}


def _all_in(log: Log, part: str) -> Split:
    return Split(log, np.full(len(log), PARTS.index(part), np.int8))


def _refit(run: Run, output: Path) -> Run:
    log = run.own_split(None).log
    ranking_only = {"ranking_only": True} if hasattr(run.settings, "ranking_only") else {}
    settings = run.settings.model_copy(update=run.result["best"] | ranking_only | {"build_simulator": False})
    return train_run(run.kind, settings, _all_in(log, "train"), run.dataset, output)


def _write_ranks(path: Path, impression_ids: pa.Array, scores: Ragged) -> None:
    """Lines such as ``7 [3,1,2]``. Of two equal scores, the earlier candidate ranks first."""
    numbers = pa.array(np.arange(scores.lengths.max()) + 1).cast(pa.string())
    with path.open("wb") as file:
        for rows in row_blocks(len(scores)):
            some = scores.take(rows)
            ranks = np.empty(len(some.values), np.int32)
            ranks[some.order(-some.values)] = positions(some.lengths)
            lists = pc.replace_substring(join_words(some.like(ranks), numbers), " ", ",")
            write_lines(file, [pc.binary_join_element_wise(impression_ids.take(rows), " [", lists, "]", "")])
