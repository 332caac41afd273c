"""The command ``train``."""

import logging
import platform
import time
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from recbole.utils import init_seed

from recbole_mindsim.data.sources import fingerprint, read_log
from recbole_mindsim.data.splits import Split, split_log
from recbole_mindsim.evaluator.scoring import score_impressions
from recbole_mindsim.experiments.request import ConfigFiles, gather, output_folder
from recbole_mindsim.inputs.dataset import NewsDataset
from recbole_mindsim.integration.config import NewsConfig
from recbole_mindsim.model.catalogue import ModelKind, find_model
from recbole_mindsim.model.mindsim import MINDSim
from recbole_mindsim.runs.folder import CONFIG, FORMAT, RESULT, SCORES, RunFolder, write_config
from recbole_mindsim.runs.run import Run
from recbole_mindsim.runs.save import save_model, write_scores
from recbole_mindsim.settings.resolve import checked, known_model
from recbole_mindsim.settings.schema import Folder, Settings
from recbole_mindsim.simulator.export import write_simulator
from recbole_mindsim.storage import require_free, staged, write_json

logger = logging.getLogger(__name__)


@checked
def train(
    model: str | type | None = None,
    dataset: Folder | None = None,
    output: Folder | None = None,
    config_files: ConfigFiles = (),
    **settings: Any,
) -> Run:
    """Train ``model`` (by default MINDSim), score the validation and test days, and write a run folder."""
    given, dataset = gather(config_files, settings, dataset)
    named = given.pop("model", "MINDSim")  # a file can name only a bundled model, so that it imports nothing
    kind = find_model(model or known_model(str(named)))
    resolved = kind.settings(given)
    output = output_folder(output, kind.name)
    require_free(output, resolved.overwrite)
    return train_run(kind, resolved, split_log(read_log(dataset, resolved), resolved), dataset, output)


def train_run(kind: ModelKind, settings: Settings, split: Split, dataset: Path | None, output: Path) -> Run:
    counts = split.counts()
    sizes = ", ".join(f"{counts[part]['impressions']:,} {part}" for part in counts)
    logger.info("%s on %s: %s impressions", kind.name, split.log.title, sizes)
    with staged(output, RESULT) as draft:
        config = NewsConfig(kind.cls, settings, checkpoint_dir=str(draft))
        data = NewsDataset(config, split)
        init_seed(settings.seed, settings.reproducibility)
        model = kind.cls(config, data).to(config["device"])
        trainer = resolve_name(kind.cls.trainer)(config, model)

        started = time.perf_counter()
        _, valid = trainer.fit(data.part("train"), data.part("valid"), show_progress=settings.show_progress)
        trained = time.perf_counter()
        test = data.part("test")
        scores = score_impressions(model, test, settings.show_progress)
        scored = time.perf_counter()

        source = str(dataset.resolve()) if dataset else None
        result = {
            "format": FORMAT,
            "model": kind.name,
            "own_model": not kind.is_bundled,
            "dataset": {
                "name": split.log.name,
                "synthetic": split.log.synthetic,
                "path": source,
                "fingerprint": fingerprint(split.log),
            },
            "protocol": settings.protocol,
            "earlier_clicks": settings.earlier_clicks,
            "seed": settings.seed,
            "split": counts,
            "valid": valid or {},
            "test": trainer.metrics(scores, test) if len(test) else {},
            "best": trainer.best_epochs,
            "training_until": float(split.log.time[split.rows("train")].max()),
            "seconds": {"training": trained - started, "scoring": scored - trained},
            "device": config["device"].type,
            "text_fingerprint": data.fitted.text_fingerprint,
            "versions": _versions(),
        }
        save_model(draft, model, data)
        if isinstance(model, MINDSim) and model.settings.simulator:
            write_simulator(draft, model, data)
        write_scores(draft / SCORES, split.log.impression_ids.take(test.rows), scores)
        write_config(draft / CONFIG, {"model": kind.name, "dataset": source}, settings)
        write_json(draft / RESULT, result)
    return Run(RunFolder(output, result), kind, settings)


def _versions() -> dict[str, str]:
    packages = ("recbole-mindsim", "recbole", "torch", "numpy", "transformers")
    return {"python": platform.python_version()} | {name: version(name) for name in packages}
