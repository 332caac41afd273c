"""Loads a trained model from its run folder, as a ``Run`` that scores logs and recommends articles.

``Run`` inherits ``restore``, which rebuilds the network for a given split and returns it with its dataset. In messages,
"predict" is the command ``recbole_mindsim.predict``, which ranks every impression of a log. ``@checked`` converts and
checks a call's arguments by their annotations.
"""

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
from recbole_mindsim.data.attributes import Coders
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
from recbole_mindsim.runs.logged_users import (
    indices_of,
    top_articles,
    user_vector_table,
    with_final_impressions,
)
from recbole_mindsim.runs.score_files import in_input_order
from recbole_mindsim.runs.trained import TrainedModel


def _as_id_list(ids: Any) -> list[str]:
    """Turn one id, or any collection of ids, into a list of strings."""
    if not pd.api.types.is_list_like(ids):
        return [str(ids)]
    return [str(single_id) for single_id in ids]


Title = Annotated[str, Field(max_length=limits.LINE_CHARACTERS)]
Ids = Annotated[list[str], BeforeValidator(_as_id_list), Field(min_length=1)]


@dataclass
class Run(TrainedModel):
    """A trained model, as ``train`` and ``load`` return it. It can be passed wherever its folder's path can.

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
        # Without labels, the clicks on a user's earlier impressions are not known.
        changes: dict[str, Any] = {} if split.log.labelled.all() else {"earlier_clicks": False}
        model, data = self.restore(split, **changes)
        test_data = data.part("test")
        scores = score_impressions(model, test_data, self.settings.show_progress)
        # Reading may sort a log, so the scores are put back in the order of the user's own table.
        _, scores = in_input_order(data.log, test_data.rows, scores)
        return np.split(scores.values, scores.offsets[1:-1])

    @checked
    def recommend(
        self,
        history: Annotated[list[Title], Field(max_length=limits.HISTORY)],
        candidates: Annotated[list[Title], Field(max_length=limits.CANDIDATES)],
        k: PositiveInt = 10,
    ) -> list[tuple[str, float]]:
        """Rank titles for a user whom the run never saw.

        The scores are those that the command ``recbole_mindsim.predict`` would give on a log of this one impression.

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
        candidates = list(dict.fromkeys(candidates))  # without repeats
        if not candidates:
            return []
        titles = list(dict.fromkeys(history + candidates))
        article_numbers = {title: number for number, title in enumerate(titles, start=1)}
        # This log has one impression, whose candidates are ``shown``.
        log = Log.of_news(
            news_table(titles, title=titles),  # each title also serves as its article's id
            history=[article_numbers[title] for title in history],
            shown=[article_numbers[title] for title in candidates],
        )
        model, data = self.restore(
            Split.whole(log, "test"), fitted=self.with_text_model, earlier_clicks=False
        )
        scores = score_impressions(model, data).values
        best_indices = np.argsort(-scores, kind="stable")[:k]
        return [(candidates[index], float(scores[index])) for index in best_indices]

    @checked
    def top_k(
        self, users: Ids, k: PositiveInt = 10, among: Ids | None = None, dataset: Dataset | None = None
    ) -> pd.DataFrame:
        """Recommend articles to users of a log, as they are at its end. What a user has read is left out.

        Args:
            users: An id, or several.
            k: How many articles each user gets.
            among: The ids of the articles to choose from; by default all of the log's, however old.
            dataset: A path or a ``Log``; by default the run's own.

        Returns:
            A row for each recommendation: ``user``, ``rank`` from 1, ``item``, ``title`` and ``score``.

        Example:
            >>> run.top_k(["U1", "U2"], k=3)
        """
        log = self._whole_log(dataset)
        # The test part of this split has one extra impression for each user, just after the end of the log.
        model, data = self.restore(with_final_impressions(log, users))
        if among is None:
            article_rows = np.arange(len(log.news))
        else:
            article_rows = indices_of(among, log.news["item_id"], kind="news", log_name=log.name)
        article_numbers = np.unique(article_rows) + 1  # number 0 is padding
        return top_articles(model, data.part("test"), k, article_numbers)

    @checked
    def news_vectors(self, dataset: Dataset | None = None) -> pd.DataFrame:
        """Return the vector that the run gives to each article of a log.

        Args:
            dataset: A path or a ``Log``; by default the run's own.

        Returns:
            A row for each article, indexed by its id.

        Example:
            >>> run.news_vectors().loc["N1"]
        """
        _, data = self.restore(Split.whole(self._whole_log(dataset), "test"))
        article_ids = pd.Index(data.log.news["item_id"].to_pylist(), name="item")
        return pd.DataFrame(data.news_vectors[1:], article_ids, copy=True)  # row 0 is padding

    @checked
    def user_vectors(self, dataset: Dataset | None = None) -> pd.DataFrame:
        """Return a vector for each user at the end of a log, in the space of ``news_vectors``.

        For MINDSim, the dot product of a user's and an article's vector is the score, before popularity and context.
        For any other model, a user's vector is the mean of the vectors of their latest clicks.

        Args:
            dataset: A path or a ``Log``; by default the run's own.

        Returns:
            A row for each user, indexed by their id.

        Example:
            >>> scores = run.user_vectors() @ run.news_vectors().T
        """
        # The test part of this split has one extra impression for each user, just after the end of the log.
        model, data = self.restore(with_final_impressions(self._whole_log(dataset)))
        return user_vector_table(model, data.part("test"))

    def _whole_log(self, dataset: Dataset | None) -> Log:
        """Return the log at ``dataset``, or by default the whole log that the run was trained on."""
        if dataset:
            return self.read(dataset)
        log, _ = self._training_log_and_split(dataset=None)
        return log

    @cached_property
    def with_text_model(self) -> Fitted:
        """This is ``fitted`` with the text model loaded, so that new titles are encoded in memory."""
        text_model = trained_text_model(self.fitted, self.settings)
        # With ``titles`` set, titles are encoded by this loaded text model, and the cache on disk is not used.
        return replace(self.fitted, titles=TitleMemory(text_model, device_of(self.settings)))

    @property
    def dataset(self) -> Dataset | None:
        """This is the run's log if it is in memory, or else the path that it had, or None for the bundled sample."""
        recorded_path = self.result["dataset"]["path"]
        return self.folder.log or (Path(recorded_path) if recorded_path else None)

    def read(self, dataset: Dataset | None, test_set: bool = False, **changes: Any) -> Log:
        """Read ``dataset`` with the run's settings and ``changes`` to them. None is the bundled sample.

        With ``test_set``, only the test part of a log in parts is wanted, and it need not have labels.
        A stored setting was meant for the run's training log, so it is no error if it does not apply to ``dataset``.
        """
        settings = self.settings.model_copy(update=changes)
        # ``given`` names the settings that are meant for this very log, and so must apply to it. None stands for all.
        if not isinstance(dataset, Log):
            given = set(self.folder.overrides)
        elif dataset is self.folder.log:
            given = None
        else:
            given = {*self.folder.overrides, *changes}
        return read_log(dataset, settings, given=given, test_set=test_set)

    def training_split(self, dataset: Dataset | None = None) -> Split:
        """Return the split that the run was trained on, with all three parts, or raise an error that says what changed.

        ``dataset`` says where the log is now. Settings such as ``test_start`` that were passed to ``load`` move the
        held-out days.
        """
        _, split = self._training_log_and_split(dataset)
        return split

    def _training_log_and_split(self, dataset: Dataset | None) -> tuple[Log, Split]:
        """Return the whole training log and ``training_split``, which under ``protocol=paper`` leaves some of it out.

        ``dataset`` says where the log is now. With None, it is looked for where it was in training.
        """
        # "cuts" holds the times at which the parts start and, under "history", the time at which histories end.
        cuts = dict(self.result["cuts"])
        history_cut = cuts.pop("history", None)
        log = self._read_as_in_training(dataset or self.dataset, history_cut)
        stored_settings = self.kind.settings(self.folder.settings())
        split = split_log(log, stored_settings, cuts)
        if change := change_of_log(self.result, split):
            raise InputError(
                f"{log.name} is not the log that {self.path} was trained on ({self.result['dataset']['name']}): "
                f"{change}. Either its files have changed, or CHANGELOG.md says why they read differently now. "
                "To score it as another log, pass it to score or predict."
            )
        if self.folder.overrides.keys() & SPLITTING:  # the user passed a setting such as ``test_start``
            split = split_log(log, self.settings, cuts)
        return log, split

    def _read_as_in_training(self, dataset: Dataset | None, history_cut: float | None) -> Log:
        """Read the run's log from ``dataset``, with the same histories as in training.

        A log that comes without histories gets them from its clicks before some time. ``history_cut`` is that time in
        seconds since 1970, or None if the run recorded none.
        """

        def read_with_histories_until(cut: float) -> Log:
            """Read the log with the clicks before the time ``cut`` as its histories."""
            return self.read(dataset, history_until=datetime.fromtimestamp(cut, UTC))

        if history_cut is not None:
            return read_with_histories_until(history_cut)
        log = self.read(dataset)
        if log.history_until is None or self.settings.history_until:
            return log
        # An older format did not record the cut, so it is worked out from the log with nothing cut off.
        uncut_log = read_with_histories_until(cut=0)
        return read_with_histories_until(migrations.history_cut(uncut_log))

    def _split_or_whole(self, log: Log) -> Split:
        """Split ``log``. If that fails, and the user asked for no particular split, all of it is the test part.

        ``SPLITTING`` names the settings that ask for one, and ``overrides`` holds the settings passed to ``load``.
        """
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
        """This is the model's state dict, which is read on first use."""
        return self.folder.weights()

    @cached_property
    def fitted(self) -> Fitted:  # type: ignore[override]
        """This is what training fitted besides the weights, which is read on first use.

        The vocabularies list the ids seen in training, and the projection maps text vectors to news vectors.
        ``item_vectors`` are the articles' stored vectors in a run without text, and "text_fingerprint" identifies
        where the vectors came from.
        """
        folder = self.folder
        vocabularies = read_versioned(folder.file(VOCABULARIES), FORMAT)
        del vocabularies["format"]
        coders = Coders.read(vocabularies.pop("attributes", {}))
        user_arrays = folder.users()
        if "ids" in user_arrays:  # the users' ids, as the bytes of a JSON list
            vocabularies["user"] = json.loads(user_arrays["ids"].tobytes())
        projection = Projection(**folder.arrays(PROJECTION))
        pooling = Pooling(**(self.result["pooling"] or {}))  # how token vectors become a title's vector
        tuned_encoder = None
        if self.settings.finetune_steps:
            tuned_encoder = folder.file(f"{TUNED_ENCODER}/config.json").parent
        item_vectors = read_vectors(folder.file(ITEM_VECTORS)) if folder.holds(ITEM_VECTORS) else None
        return Fitted(
            self.result["text_fingerprint"],
            projection,
            vocabularies,
            pooling,
            tuned_encoder,
            item_vectors,
            coders=coders,
        )


@checked
def load(run: RunSource, model: str | type | None = None, **settings: Any) -> Run:
    """Open a run folder.

    Args:
        run: Its path.
        model: For a run of your own model, its class again: a run folder never makes us import anything.
        **settings: These take the place of the stored ones, such as ``decoding="greedy"``.

    Returns:
        The run.

    Example:
        >>> scores = recbole_mindsim.load("saved/mindsim").score()
    """
    folder = RunFolder.open(run, model, **settings)
    name = folder.result["model"]
    # "own_model" is true for a run of a user's model class, and ``custom_class`` is that class if it was given.
    if folder.result["own_model"] and folder.custom_class is None:
        raise InputError(
            f"{folder.path} is a run of your own model {name}. Name its class again: --model=module:{name}."
        )
    kind = find_model(model or folder.custom_class or known_model(str(name)))
    if kind.name != name:
        raise InputError(f"{folder.path} is a run of {name}, not of {kind.name}.")
    stored = folder.check().settings()
    resolved = kind.settings(stored | folder.overrides)
    # The number of heads changes no weight's shape, so loading the weights would not notice an override of it.
    if "n_heads" in stored and dict(resolved)["n_heads"] != stored["n_heads"]:
        raise InputError(
            f"n_heads cannot change: the weights of {folder.path} were trained with {stored['n_heads']}."
        )
    return Run(folder, kind, resolved)
