"""One simulated user, worked out from scratch at every step. Tests compare the compiled simulator with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.features.inputs import (
    CANDIDATE_INPUTS,
    DECAY_PER_SLATE,
    EVER,
    FATIGUE_SECONDS,
    LAST_DAYS,
    LAST_DAYS_SECONDS,
    LATEST_CLICKS,
    MEAN_TRAFFIC,
    READER_INPUTS,
    RECENT_WINDOWS,
    REMEMBERED_CLICKS,
    SCORE,
    SHOWINGS,
    SPANS,
    TRACE_COUNTS,
    TRAITS,
    Inputs,
    position_input,
)
from recbole_mindsim.features.trace_inputs import RestOfList
from recbole_mindsim.model.layers.response_network import network_outputs
from recbole_mindsim.simulator.reader.choice import _POSITION_KNOTS, ChoiceModel, stop_inputs
from recbole_mindsim.simulator.reader.hidden import _AGE_KNOTS
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.users.interface import UserModel, as_tensor
from recbole_mindsim.simulator.users.mindsim import MINDSimUserModel
from recbole_mindsim.simulator.users.population import Population

_MAX_HOURS_AWAY = 500


def plain_scores(
    model: UserModel, user: Population, clicks: list[int], picked: list[int], articles: list[int]
) -> tuple[Tensor, Tensor]:
    """Return one user's scores for ``articles``, and their state, with nothing kept from an earlier call.

    The user made ``clicks`` on earlier slates, and has so far clicked ``picked`` on this one.
    """
    if isinstance(model, MINDSimUserModel):  # its networks run as they were trained, without a cache
        user_vectors = as_tensor(user.vectors, model.device)
        is_present = torch.ones(1, len(clicks), dtype=torch.bool, device=model.device)
        interests = model.clicks.interests(user_vectors, model.table[clicks][None], is_present)
        query = model.clicks.next_query(interests[:, -1], model.table[picked][None])[0]
        return model.table[articles] @ query, query
    users = model.users(1)
    rows = np.arange(1)
    users.start(rows, user)
    users.read(rows, np.array([[*clicks, 0]]))  # the padding keeps an empty list an array of integers
    for turn, article in enumerate(picked, 1):
        users.pick(rows, np.array([article]), turn)
    return users.scores(rows, np.array([articles]))[0], users.states(rows)[0]


def plain_hidden_logit(
    simulator: Simulator, article: int, hours_old: float, article_state: np.ndarray, taste: np.ndarray
) -> float:
    """Return an article's appeal at this age and in this state, plus how much a reader with this ``taste`` likes it."""
    model = simulator.hidden
    log_age = np.log1p(max(hours_old, 0))
    typical_log_age = model.typical_log_age.item()
    by_age = sum(
        slope * (max(log_age - knot, 0) - max(typical_log_age - knot, 0))
        for knot, slope in zip(_AGE_KNOTS, model.appeal_by_age.tolist(), strict=True)
    )
    level, fading = article_state * model.article_scales.numpy()
    by_features = simulator.features[article] @ (model.appeal_by_features.numpy() + taste)
    return float(by_age + level + fading * (log_age - typical_log_age) + by_features)


def plain_position_logits(choice: ChoiceModel, positions: np.ndarray) -> Tensor:
    """Return what the learned curve adds to the logits at these ``positions``, which are counted from 0."""
    logits = np.zeros(len(positions))
    for knot, slope, usual in zip(
        _POSITION_KNOTS, choice.position_weights.tolist(), choice.usual_position_terms.tolist(), strict=True
    ):
        logits += slope * (np.maximum(position_input(positions) - knot, 0) - usual)
    return torch.tensor(logits).float()


@dataclass(frozen=True)
class _PastSlate:
    time: float
    articles: list[int]
    clicked: list[int]  # in the slate's order
    reading: Sequence[float]  # the last three of TRACE_COUNTS
    is_counted: bool  # whether the log would have recorded it


@dataclass(frozen=True)
class _Trace:
    """What one span holds of a user's past."""

    counts: dict[str, float]  # by the names of TRACE_COUNTS
    click_weights: np.ndarray  # [articles]: how much is left of the clicks on each
    topic_clicks: np.ndarray  # [topics]: the sums of those weights
    vector_length: float  # the root mean square of the weighted sum of the articles' vectors


class ReferenceUser:
    """Keeps only a list of what happened. Each slate stands for a logged list of ``list_length`` articles."""

    def __init__(self, simulator: Simulator, user: Population, list_length: float) -> None:
        self.simulator = simulator
        self.user = user
        self.list_length = list_length
        self.clicks: list[int] = []
        self.ignored: dict[int, int] = {}  # by article: how often it was shown without a click
        self._history = [int(article) for article in user.histories[0]]
        self._slates: list[_PastSlate] = []
        self._scores_by_slate: dict[
            tuple[int, ...], tuple[Tensor, Tensor]
        ] = {}  # since the last ``remember``
        self._facts = simulator.catalogue.facts
        self._vectors = self._facts.vectors.astype(float)

    def inputs(self, slate: list[int], now: float) -> Inputs:
        """Return the response networks' inputs for one slate, with 0 for the score, the position and the traffic."""
        rest = self.simulator.response.rest_of_list(self.list_length - len(slate))
        traces = {name: self._trace(span, now) for span, name in enumerate(SPANS)}
        windows = self._recent_topic_clicks(round(traces["this visit"].counts["slates"]))
        unknown = dict.fromkeys(CANDIDATE_INPUTS[: SHOWINGS.start] + READER_INPUTS[MEAN_TRAFFIC.columns], 0)
        reader = unknown | self._reader_inputs(slate, now, rest, traces, windows)
        candidates = [
            unknown | self._candidate_inputs(article, slate, now, rest, traces, windows) for article in slate
        ]
        return Inputs(
            np.array([[[inputs[name] for name in CANDIDATE_INPUTS] for inputs in candidates]], np.float32),
            np.array([[reader[name] for name in READER_INPUTS]], np.float32),
        )

    def _read_articles(self) -> list[tuple[int, float]]:
        """Return every article that was read and its time, oldest first."""
        from_history = [(article, -np.inf) for article in self._history]
        return from_history + [(article, past.time) for past in self._slates for article in past.clicked]

    def _trace(self, span: int, now: float) -> _Trace:
        counts = np.zeros(len(TRACE_COUNTS))
        click_weights = np.zeros(len(self._vectors))
        np.add.at(click_weights, self._history, span == EVER)
        weight = 1.0
        later_time = now
        for past in reversed(self._slates):
            if span == LAST_DAYS:
                weight *= np.exp((past.time - later_time) / LAST_DAYS_SECONDS)
            elif span != EVER and later_time - past.time >= VISIT_GAP:
                break
            later_time = past.time
            if past.is_counted:
                counts += weight * np.array([1, len(past.clicked), not past.clicked, *past.reading])
                click_weights[past.clicked] += weight
                weight *= DECAY_PER_SLATE[span]
        return _Trace(
            counts=dict(zip(TRACE_COUNTS, counts, strict=True)),
            click_weights=click_weights,
            topic_clicks=np.bincount(self._facts.topics, click_weights),
            vector_length=np.sqrt(np.mean((click_weights @ self._vectors) ** 2)),
        )

    def _recent_topic_clicks(self, slates_in_visit: int) -> dict[str, np.ndarray]:
        """Return the clicks on each topic within each of ``RECENT_WINDOWS``."""
        topics = self._facts.topics
        visit = [past for past in reversed(self._slates) if past.is_counted][:slates_in_visit]
        windows = {}
        for count, window in enumerate(RECENT_WINDOWS, 1):
            clicks = [article for past in visit[:count] for article in reversed(past.clicked)]
            windows[window] = np.bincount(topics[clicks[:REMEMBERED_CLICKS]], minlength=topics.max() + 1)
        return windows

    def _reader_inputs(
        self,
        slate: list[int],
        now: float,
        rest: RestOfList,
        traces: dict[str, _Trace],
        windows: dict[str, np.ndarray],
    ) -> dict[str, float]:
        missing, _, same_topic_share = rest
        read_count = len(self._read_articles())
        ever = traces["ever"]
        largest_group = np.bincount(self._facts.topics[slate]).max()
        hours_away = (now - self._slates[-1].time) / HOUR if self._slates else np.inf
        inputs = {
            "length of the list": np.log(len(slate) + missing),
            "largest group in the list": np.log(largest_group + missing * same_topic_share),
            "hour's sine": np.sin(2 * np.pi * (now % DAY) / DAY),
            "hour's cosine": np.cos(2 * np.pi * (now % DAY) / DAY),
            "hours away": np.log1p(min(hours_away, _MAX_HOURS_AWAY)),
            "news read, ever": np.log1p(read_count),
            "slates, ever": np.log1p(ever.counts["slates"]),
            "clicks a slate, ever": np.log((ever.counts["clicks"] + 3) / (ever.counts["slates"] + 3)),
            "sameness of what was read, ever": ever.vector_length / (read_count + 1),
        }
        for span in SPANS[:EVER]:
            trace = traces[span]
            traits = dict(zip(TRAITS, trace.click_weights @ self._facts.traits, strict=True))
            inputs |= {f"{name}, {span}": value for name, value in (trace.counts | traits).items()}
            inputs[f"clicks on one topic, {span}"] = trace.topic_clicks.max()
            inputs[f"sameness of what was read, {span}"] = trace.vector_length
        for window, topic_clicks in windows.items():
            inputs[f"clicks, {window}"] = topic_clicks.sum()
            inputs[f"clicks on one topic, {window}"] = topic_clicks.max()
        return inputs

    def _candidate_inputs(
        self,
        article: int,
        slate: list[int],
        now: float,
        rest: RestOfList,
        traces: dict[str, _Trace],
        windows: dict[str, np.ndarray],
    ) -> dict[str, float]:
        missing, usual_similarity, same_topic_share = rest
        topics = self._facts.topics
        topic = topics[article]
        cosines = self._vectors @ self._vectors[article] / self._vectors.shape[1]
        read = self._read_articles()
        latest = read[-LATEST_CLICKS:]
        showing_times = [past.time for past in self._slates if article in past.articles]
        minutes_since_showing = (now - showing_times[-1]) / 60 if showing_times else 0
        others = [other for other in slate if other != article]
        list_similarity = np.maximum(2 * cosines[others] - 1, 0).sum() + missing * usual_similarity
        others_of_topic = (topics[others] == topic).sum() + missing * same_topic_share
        fatigue = sum(
            np.exp((time - now) / FATIGUE_SECONDS) for clicked, time in latest if topics[clicked] == topic
        )
        few_slates = traces["last few slates"]
        last_days = traces["last days"]
        ever = traces["ever"]
        similarity_of_days = last_days.click_weights @ cosines / (1 + last_days.counts["clicks"])
        topic_share = (ever.topic_clicks[topic] + 0.2) / (len(read) + 4)
        latest_cosines = [cosines[clicked] for clicked, _ in latest]
        return {
            "showings to this reader": np.log1p(len(showing_times)),
            "minutes since its last showing": np.log1p(minutes_since_showing),
            "read by this reader": article in dict(read[-REMEMBERED_CLICKS:]),
            "likeness to its list": np.log1p(list_similarity),
            "others of its topic in its list": np.log1p(others_of_topic),
            "clicks on its topic lately": np.log1p(fatigue),
            **{f"clicks on its topic, {span}": trace.topic_clicks[topic] for span, trace in traces.items()},
            **{f"clicks on its topic, {window}": clicks[topic] for window, clicks in windows.items()},
            "its topic's share of all that was read": np.log(topic_share),
            "likeness to what was read, last few slates": few_slates.click_weights @ cosines,
            "likeness to what was read, last days": similarity_of_days,
            "likeness to what was read, ever": ever.click_weights @ cosines / (ever.vector_length + 1e-8),
            "likeness to the last click": latest_cosines[-1] if read else 0,
            "likeness to the nearest of the latest clicks": max([0, *latest_cosines]),
            **dict(zip(TRAITS, self._facts.traits[article], strict=True)),
        }

    def _before_clicks(self, slate: list[int]) -> tuple[Tensor, Tensor]:
        """Return the user's scores for ``slate`` and their state, before any click on it."""
        key = tuple(slate)
        if key not in self._scores_by_slate:
            self._scores_by_slate[key] = plain_scores(
                self.simulator.user_model, self.user, self.clicks, [], slate
            )
        return self._scores_by_slate[key]

    def response(self, inputs: Inputs, slate: list[int], member: int = 0) -> Tensor:
        """Write the scores into ``inputs``, and return what one ``member`` of the ensemble adds to each logit."""
        scores, _ = self._before_clicks(slate)
        inputs.candidates[0, :, SCORE.start] = scores
        return torch.tensor(network_outputs(self.simulator.response.clicks, inputs)[member, 0])

    def chances(
        self,
        slate: list[int],
        clicked: list[int],
        offsets: Tensor | float = 0.0,
        hidden_logits: Tensor | float = 0.0,
        assumed: Tensor | float = 0.0,
    ) -> np.ndarray:
        """Return the probability that each article is the next click after ``clicked``, and then that of stopping.

        ``offsets`` may hold popularity, the learned effect of position and the ``response``. The ``assumed``
        effects, of boredom and of a position that was not learned, are added to the finished logits. The
        ``hidden_logits`` level off at the floor and the ceiling, together with the scores from before any click.
        """
        choice = self.simulator.choice
        first_scores, state = self._before_clicks(slate)
        scores = first_scores
        if clicked:
            scores, state = plain_scores(self.simulator.user_model, self.user, self.clicks, clicked, slate)
        times_ignored = torch.tensor([self.ignored.get(article, 0) for article in slate])
        effects = choice.levelled(choice.sharpness * first_scores + hidden_logits)
        effects += offsets - choice.repeat_penalties(times_ignored)
        logits = effects + 4 * torch.nn.functional.softplus(effects - 10 * choice.certainty)
        logits += choice.sharpness * (scores - first_scores) + assumed
        logits[[article in clicked for article in slate]] = -torch.inf
        counts = torch.tensor([[self.list_length], [len(slate)], [len(clicked)]], dtype=torch.float32)
        stop_logit = choice.stop_logits(state[None], stop_inputs(*counts))
        click_probability = choice.click_log_odds(logits.logsumexp(dim=0), stop_logit).double().sigmoid()
        shares = logits.double().softmax(dim=0).nan_to_num()
        return torch.cat([click_probability * shares, 1 - click_probability]).numpy()

    def remember(
        self, slate: list[int], clicked: list[int], time: float = 0, reading: Sequence[float] = (0, 0, 0)
    ) -> None:
        """Add a slate to the user's past. ``clicked`` is in the order of the clicks."""
        self.clicks += clicked
        self._scores_by_slate.clear()
        is_counted = bool(clicked) or bool(self.simulator.response.has_empty_slates)
        in_slate_order = [article for article in slate if article in clicked]
        self._slates.append(_PastSlate(time, slate, in_slate_order, reading, is_counted))
        for article in slate:
            self.ignored[article] = self.ignored.get(article, 0) + (article not in clicked)

    def show(self, slate: list[int], rng: np.random.Generator) -> list[int]:
        """Draw the clicks on ``slate``, and remember them."""
        clicked: list[int] = []
        offsets = self.response(self.inputs(slate, 0), slate)
        while (position := rng.choice(len(slate) + 1, p=self.chances(slate, clicked, offsets))) < len(slate):
            clicked.append(slate[position])
        self.remember(slate, clicked)
        return clicked
