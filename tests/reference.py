"""One simulated user, worked out from scratch at every step: the plain form of ``engine`` and ``kernel``."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recbole_mindsim.data.log import DAY, HOUR
from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.features.inputs import (
    CANDIDATE_INPUTS,
    EVER,
    FATIGUE_SECONDS,
    LATEST_CLICKS,
    READER_INPUTS,
    SCORE,
    SHOWINGS,
    SPANS,
    TRACE_COUNTS,
    TRAITS,
    Inputs,
)
from recbole_mindsim.model.layers.response_network import network_outputs
from recbole_mindsim.simulator.simulator import Simulator
from recbole_mindsim.simulator.users.population import Population


@dataclass(frozen=True)
class _Slate:
    time: float
    news: list[int]
    clicked: list[int]  # in the slate's order
    reading: Sequence[float]  # the last three of TRACE_COUNTS
    counts: bool


class ReferenceUser:
    def __init__(self, simulator: Simulator, user: Population, list_length: float) -> None:
        self.simulator, self.user, self.list_length = simulator, user, list_length
        self.clicks: list[int] = []
        self._history = [int(news) for news in user.histories[0]]
        self._slates: list[_Slate] = []
        self.ignored: dict[int, int] = {}

    def inputs(self, slate: list[int], now: float) -> Inputs:
        """Of one list, with 0 for the score, the place and what other readers did."""
        facts, (missing, alike, same) = (
            self.simulator.catalogue.facts,
            self.simulator.response.rest_of_list(self.list_length - len(slate)),
        )
        vectors, topics, size = facts.vectors.astype(float), facts.topics, facts.vectors.shape[1]
        read = [(news, -np.inf) for news in self._history] + [
            (news, own.time) for own in self._slates for news in own.clicked
        ]
        counts, weights = (
            dict(zip(SPANS, own, strict=True))
            for own in zip(*(self._trace(span, now) for span in range(len(SPANS))), strict=True)
        )
        sums = {span: own @ vectors for span, own in weights.items()}
        by_topic = {span: np.bincount(topics, own) for span, own in weights.items()}
        reader = {
            "length of the list": np.log(len(slate) + missing),
            "largest group in the list": np.log(np.bincount(topics[slate]).max() + missing * same),
            "hour's sine": np.sin(2 * np.pi * (now % DAY) / DAY),
            "hour's cosine": np.cos(2 * np.pi * (now % DAY) / DAY),
            "hours away": np.log1p(min((now - self._slates[-1].time) / HOUR, 500) if self._slates else 500),
            "news read, ever": np.log1p(len(read)),
            "slates, ever": np.log1p(counts["ever"][0]),
            "clicks a slate, ever": np.log((counts["ever"][1] + 3) / (counts["ever"][0] + 3)),
        }
        for span in SPANS[:EVER]:
            named = zip((*TRACE_COUNTS, *TRAITS), (*counts[span], *weights[span] @ facts.traits), strict=True)
            reader |= {f"{name}, {span}": value for name, value in named}
            reader[f"clicks on one topic, {span}"] = by_topic[span].max()
            reader[f"sameness of what was read, {span}"] = np.sqrt(np.mean(sums[span] ** 2))
        reader["sameness of what was read, ever"] = np.sqrt(np.mean(sums["ever"] ** 2)) / (len(read) + 1)
        visit = [own for own in self._slates if own.counts][::-1][: round(counts["this visit"][0])]
        for count, window in enumerate(RECENT, 1):
            clicks = [news for own in visit[:count] for news in own.clicked[::-1]][:REMEMBERED]
            by_topic[window] = np.bincount(topics[clicks], minlength=topics.max() + 1)
            reader |= {
                f"clicks, {window}": len(clicks),
                f"clicks on one topic, {window}": by_topic[window].max(),
            }

        def of_candidate(news: int) -> list[float]:
            showings, others = (
                [own.time for own in self._slates if news in own.news],
                [own for own in slate if own != news],
            )
            cosines, latest = vectors @ vectors[news] / size, read[-LATEST_CLICKS:]
            tired = sum(
                np.exp((then - now) / FATIGUE_SECONDS) for own, then in latest if topics[own] == topics[news]
            )
            found = {
                "showings to this reader": np.log1p(len(showings)),
                "minutes since its last showing": np.log1p((now - showings[-1]) / 60) if showings else 0,
                "read by this reader": news in dict(read[-REMEMBERED:]),
                "likeness to its list": np.log1p(
                    np.maximum(2 * cosines[others] - 1, 0).sum() + missing * alike
                ),
                "others of its topic in its list": np.log1p(
                    (topics[others] == topics[news]).sum() + missing * same
                ),
                "clicks on its topic lately": np.log1p(tired),
                **{f"clicks on its topic, {span}": own[topics[news]] for span, own in by_topic.items()},
                "its topic's share of all that was read": np.log(
                    (by_topic["ever"][topics[news]] + 0.2) / (len(read) + 4)
                ),
                "likeness to what was read, last few slates": weights["last few slates"] @ cosines,
                "likeness to what was read, last days": weights["last days"]
                @ cosines
                / (1 + counts["last days"][1]),
                "likeness to what was read, ever": weights["ever"]
                @ cosines
                / (np.sqrt(np.mean(sums["ever"] ** 2)) + 1e-8),
                "likeness to the last click": cosines[read[-1][0]] if read else 0,
                "likeness to the nearest of the latest clicks": max(
                    [0, *(cosines[own] for own, _ in latest)]
                ),
                **dict(zip(TRAITS, facts.traits[news], strict=True)),
            }
            return [0] * SHOWINGS + [found[name] for name in CANDIDATE_INPUTS[SHOWINGS:]]

        return Inputs(
            np.array([list(map(of_candidate, slate))], np.float32),
            np.array([[0 if "on offer" in name else reader[name] for name in READER_INPUTS]], np.float32),
        )

    def _trace(self, span: int, now: float) -> tuple[np.ndarray, np.ndarray]:
        """The span's ``TRACE_COUNTS``, and how much of a click on each news of the catalogue it holds."""
        counts, weights, weight = np.zeros(len(TRACE_COUNTS)), np.zeros(len(self.simulator.catalogue)), 1.0
        np.add.at(weights, self._history, span == EVER)
        for own in reversed(self._slates):
            weight *= (
                1
                if span == EVER
                else np.exp((own.time - now) / DAYS_SECONDS)
                if span == DAYS
                else now - own.time < VISIT_GAP
            )
            now = own.time
            if own.counts:
                counts += weight * np.array([1, len(own.clicked), not own.clicked, *own.reading])
                weights[own.clicked] += weight
                weight *= KEPT[span]
        return counts, weights

    def response(self, inputs: Inputs, slate: list[int], number: int = 0) -> Tensor:
        """What that one of the responses adds to each logit."""
        inputs.candidates[0, :, SCORE] = self.simulator.user_model.plain_scores(
            self.user, self.clicks, [], slate
        )[0]
        return torch.tensor(network_outputs(self.simulator.response.clicks, inputs)[number, 0])

    def chances(self, slate: list[int], clicked: list[int], popularity: Tensor | float = 0.0) -> np.ndarray:
        """The chance that each news of ``slate`` is the next click after ``clicked``, and then that of stop.

        ``popularity`` is added to the logits, and so may hold the ``response`` too.
        """
        choice = self.simulator.choice
        scores, state = self.simulator.user_model.plain_scores(self.user, self.clicks, clicked, slate)
        repeats = torch.tensor([self.ignored.get(news, 0) for news in slate])
        logits = choice.news_logits(scores, choice.offsets(torch.as_tensor(popularity), repeats))
        logits[[news in clicked for news in slate]] = -torch.inf
        counts = torch.tensor([[self.list_length], [len(slate)], [len(clicked)]], dtype=torch.float32)
        stop = choice.stop_logits(state[None], progress(*counts))
        clicking = choice.click_log_odds(logits.logsumexp(dim=0), stop).double().sigmoid()
        return torch.cat([clicking * logits.double().softmax(dim=0).nan_to_num(), 1 - clicking]).numpy()

    def remember(
        self, slate: list[int], clicked: list[int], time: float = 0, reading: Sequence[float] = (0, 0, 0)
    ) -> None:
        self.clicks += clicked
        counts = bool(clicked) or bool(self.simulator.response.has_empty_slates)
        self._slates.append(_Slate(time, slate, [news for news in slate if news in clicked], reading, counts))
        for news in slate:
            self.ignored[news] = self.ignored.get(news, 0) + (news not in clicked)

    def show(self, slate: list[int], rng: np.random.Generator) -> list[int]:
        """Draw the clicks on ``slate``."""
        clicked: list[int] = []
        added = self.response(self.inputs(slate, 0), slate)
        while (choice := rng.choice(len(slate) + 1, p=self.chances(slate, clicked, added))) < len(slate):
            clicked.append(slate[choice])
        self.remember(slate, clicked)
        return clicked
