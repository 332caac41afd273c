"""A trained model, loaded from its run folder."""

import json
import logging
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, PositiveInt
from torch import Tensor

from recbole_mindsim.core import migrations
from recbole_mindsim.core.errors import InputError, printable
from recbole_mindsim.core.recbole_config import device_of
from recbole_mindsim.core.resolve import checked, known_model
from recbole_mindsim.core.settings import Settings
from recbole_mindsim.core.storage import read_versioned
from recbole_mindsim.data import limits
from recbole_mindsim.data.formats.vectors import read_vectors
from recbole_mindsim.data.log import Log, news_table
from recbole_mindsim.data.sources import Dataset, read_log
from recbole_mindsim.data.splits import SPLITTING, Split, split_log
from recbole_mindsim.features.fitted import Fitted, trained_text_model
from recbole_mindsim.features.text.cache import TitleMemory
from recbole_mindsim.features.text.pooling import Pooling
from recbole_mindsim.features.text.projection import Projection
from recbole_mindsim.model.evaluator.scoring import score_impressions
from recbole_mindsim.model.lookup import ModelKind, find_model
from recbole_mindsim.runs.folder import (
    FORMAT,
    ITEM_VECTORS,
    PROJECTION,
    TUNED_ENCODER,
    VOCABULARIES,
    RunFolder,
    RunSource,
)
from recbole_mindsim.runs.identity import change_of_log
from recbole_mindsim.runs.logged_users import after_the_log, places_of, top_news, user_table
from recbole_mindsim.runs.score_files import in_input_order
from recbole_mindsim.runs.trained import TrainedModel

Title = Annotated[str, Field(max_length=limits.LINE_CHARACTERS)]

Ids = Annotated[
    list[str],
    BeforeValidator(lambda ids: [str(each) for each in (ids if pd.api.types.is_list_like(ids) else [ids])]),
    Field(min_length=1),
]


@dataclass
class Run(TrainedModel):
    """What ``train`` and ``load`` return. It can stand wherever its folder's path can.

    Attributes:
        path: The run folder.
        result: The content of ``result.json``.
        settings: Every setting, as attributes.

    Example:
        >>> run = recbole_mindsim.load("saved/mindsim")
        >>> run.result["test"]["auc"], run.settings.epochs
    """

    folder: RunFolder
    kind: ModelKind
    settings: Settings

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def result(self) -> dict[str, Any]:
        return self.folder.result

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return printable(f"<Run of {self.kind.name} in {self.path}>")

    @checked
    def score(self, dataset: Dataset | None = None) -> list[np.ndarray]:
        """Score the candidates of a log's test impressions.

        Args:
            dataset: A path or a ``Log``; by default the run's own. One that is too short to split, or has no
                labels, is scored whole.

        Returns:
            An array for each impression, in the logged order.

        Example:
            >>> best_of_first = run.score()[0].argmax()
        """
        split = self._split_or_whole(self.read(dataset)) if dataset else self.training_split()
        blind = {} if split.log.labelled.all() else {"earlier_clicks": False}
        model, data = self.restore(split, None, None, **blind)
        scores = score_impressions(model, data.part("test"), self.settings.show_progress)
        scores = in_input_order(data.log, data.part("test").rows, scores)[1]
        return np.split(scores.values, scores.offsets[1:-1])

    @checked
    def recommend(
        self,
        history: Annotated[list[Title], Field(max_length=limits.HISTORY)],
        candidates: Annotated[list[Title], Field(max_length=limits.CANDIDATES)],
        k: PositiveInt = 10,
    ) -> list[tuple[str, float]]:
        """Rank titles for a user whom the run never saw, as ``predict`` would on a log of that one impression.

        Args:
            history: The titles that they have read, oldest first.
            candidates: The titles to choose from.
            k: How many to return.

        Returns:
            (title, score) pairs, best first. Of two equal scores the earlier candidate comes first.

        Example:
            >>> run.recommend(["Striker wins the final"], ["Coach looks ahead", "Senate votes"], k=1)
        """
        if not self.settings.reads_text:
            raise InputError(
                f"{self.path} was trained without a text model, so it cannot read titles. Use predict."
            )
        if not (candidates := list(dict.fromkeys(candidates))):
            return []
        number = {title: place for place, title in enumerate(dict.fromkeys(history + candidates), 1)}
        read, shown = ([number[title] for title in titles] for titles in (history, candidates))
        log = Log.of_news(news_table(list(number), title=list(number)), read, shown)
        model, data = self.restore(
            Split.whole(log, "test"), fitted=self.with_text_model, earlier_clicks=False
        )
        scores = score_impressions(model, data).values
        return [(candidates[best], float(scores[best])) for best in np.argsort(-scores, kind="stable")[:k]]

    @checked
    def top_k(
        self, users: Ids, k: PositiveInt = 10, among: Ids | None = None, dataset: Dataset | None = None
    ) -> pd.DataFrame:
        """The best news for users of a log, at its end, without what they have read.

        Args:
            users: An id, or several.
            k: How many for each.
            among: The ids of the news to choose from; by default all of the log's, however old.
            dataset: A path or a ``Log``; by default the run's own.

        Returns:
            A row for each pick: ``user``, ``rank`` from 1, ``item``, ``title`` and ``score``.

        Example:
            >>> run.top_k(["U1", "U2"], k=3)
        """
        model, data = self.restore(after_the_log(log := self._log(dataset), users))
        news = (
            np.arange(len(log.news))
            if among is None
            else places_of(among, log.news["item_id"], "news", log.name)
        )
        return top_news(model, data.part("test"), k, np.unique(news) + 1)

    @checked
    def news_vectors(self, dataset: Dataset | None = None) -> pd.DataFrame:
        """The run's vector of each news.

        Args:
            dataset: A path or a ``Log``; by default the run's own.

        Returns:
            A row for each, indexed by its id.

        Example:
            >>> run.news_vectors().loc["N1"]
        """
        data = self.restore(Split.whole(self._log(dataset), "test"))[1]
        return pd.DataFrame(
            data.news_vectors[1:], pd.Index(data.log.news["item_id"].to_pylist(), name="item"), copy=True
        )

    @checked
    def user_vectors(self, dataset: Dataset | None = None) -> pd.DataFrame:
        """A vector of each user at the end of a log, in the space of ``news_vectors``.

        For MINDSim the product of the two is the score, before popularity and context. For any other model it is the
        mean of the user's latest clicks.

        Args:
            dataset: A path or a ``Log``; by default the run's own.

        Returns:
            A row for each, indexed by their id.

        Example:
            >>> scores = run.user_vectors() @ run.news_vectors().T
        """
        model, data = self.restore(after_the_log(self._log(dataset)))
        return user_table(model, data.part("test"))

    def _log(self, dataset: Dataset | None) -> Log:
        return self.read(dataset) if dataset else self._own(None)[0]

    @cached_property
    def with_text_model(self) -> Fitted:
        """``fitted``, with the text model loaded."""
        model = trained_text_model(self.fitted, self.settings)
        return replace(self.fitted, titles=TitleMemory(model, device_of(self.settings)))

    @property
    def dataset(self) -> Dataset | None:
        """The run's log or where it was, or None for the bundled sample."""
        recorded = self.result["dataset"]["path"]
        return self.folder.log or (Path(recorded) if recorded else None)

    def read(self, dataset: Dataset | None, test_set: bool = False, **changes: Any) -> Log:
        """A stored setting that does not apply to ``dataset`` was meant for the run's own log, and is no error."""
        settings = self.settings.model_copy(update=changes)
        is_own_frames = isinstance(dataset, Log) and dataset is self.folder.log
        given = (
            None
            if is_own_frames
            else {*self.folder.overrides, *(changes if isinstance(dataset, Log) else ())}
        )
        return read_log(dataset, settings, given=given, test_set=test_set)

    def training_split(self, dataset: Dataset | None = None) -> Split:
        """The split that the run was trained on, or an error that says what has changed.

        ``dataset`` says where the log is now. Cuts that were passed to ``load`` move the held-out days.
        """
        return self._own(dataset)[1]

    def _own(self, dataset: Dataset | None) -> tuple[Log, Split]:
        """The whole log too, of which the paper's protocol leaves some out."""
        dataset, cuts = dataset or self.dataset, dict(self.result["cuts"])

        def read_until(cut: float) -> Log:
            return self.read(dataset, history_until=datetime.fromtimestamp(cut, UTC))

        if "history" in cuts:
            log = read_until(cuts.pop("history"))
        elif (log := self.read(dataset)).history_until is not None and not self.settings.history_until:
            log = read_until(migrations.history_cut(read_until(0)))
        split = split_log(log, self.kind.settings(self.folder.settings()), cuts)
        if change := change_of_log(self.result, split):
            raise InputError(
                f"{log.name} is not the log that {self.path} was trained on ({self.result['dataset']['name']}): "
                f"{change}. Either its files have changed, or CHANGELOG.md says why they read differently now. "
                "To score it as another log, pass it to score or predict."
            )
        return log, split_log(log, self.settings, cuts) if self.folder.overrides.keys() & SPLITTING else split

    def _split_or_whole(self, log: Log) -> Split:
        try:
            return split_log(log, self.settings)
        except InputError as error:
            if self.folder.overrides.keys() & SPLITTING:
                raise
            logging.getLogger(__name__).info(
                "%s is scored whole, since it does not split. %s", log.name, error
            )
            return Split.whole(log, "test")

    @cached_property
    def weights(self) -> dict[str, Tensor]:  # type: ignore[override]
        return self.folder.weights()

    @cached_property
    def fitted(self) -> Fitted:  # type: ignore[override]
        folder = self.folder
        vocabularies = read_versioned(folder.file(VOCABULARIES), FORMAT)
        del vocabularies["format"]
        if "ids" in (users := folder.users()):
            vocabularies["user"] = json.loads(users["ids"].tobytes())
        return Fitted(
            self.result["text_fingerprint"],
            Projection(**folder.arrays(PROJECTION)),
            vocabularies,
            Pooling(**self.result["pooling"] or {}),
            folder.file(f"{TUNED_ENCODER}/config.json").parent if self.settings.finetune_steps else None,
            read_vectors(folder.file(ITEM_VECTORS)) if folder.holds(ITEM_VECTORS) else None,
        )


@checked
def load(run: RunSource, model: str | type | None = None, **settings: Any) -> Run:
    """Open a run folder.

    Args:
        run: Its path.
        model: For a run of your own model, its class again: a run folder never makes us import anything.
        **settings: These go over the stored ones, such as ``decoding="greedy"``.

    Returns:
        The run.

    Example:
        >>> scores = recbole_mindsim.load("saved/mindsim").score()
    """
    folder = RunFolder.open(run, model, **settings)
    name = folder.result["model"]
    if folder.result["own_model"] and folder.custom_class is None:
        raise InputError(
            f"{folder.path} is a run of your own model {name}. Name its class again: --model=module:{name}."
        )
    kind = find_model(model or folder.custom_class or known_model(str(name)))
    if kind.name != name:
        raise InputError(f"{folder.path} is a run of {name}, not of {kind.name}.")
    stored = folder.check().settings()
    resolved = kind.settings(stored | folder.overrides)
    if "n_heads" in stored and dict(resolved)["n_heads"] != stored["n_heads"]:
        raise InputError(
            f"n_heads cannot change: the weights of {folder.path} were trained with {stored['n_heads']}."
        )
    return Run(folder, kind, resolved)
