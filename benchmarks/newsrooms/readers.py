"""What the site asks of a newsroom's readers. A subclass of ``Readers`` holds their traits and rules, and no loop."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from newsrooms.articles import Articles
from newsrooms.draws import Draws

SLATE_SIZE = 10


class Slates(NamedTuple):
    """A batch of slates, with one for each of some readers."""

    readers: np.ndarray  # [slates]
    times: np.ndarray  # [slates]
    earlier_slates: np.ndarray  # [slates]: how many the reader has had in this visit
    articles: np.ndarray  # [slates, SLATE_SIZE], from the top
    age_hours: np.ndarray  # [slates, SLATE_SIZE]
    times_shown: np.ndarray  # [slates, SLATE_SIZE]: to this reader, before this slate
    memory: (
        np.ndarray
    )  # [slates, memory_size]: the rules may change it, and the site keeps it for each reader
    draws: Draws  # These are new for each slate.
    visit_draws: Draws  # These are the same for all slates of a visit, so its length does not change them.


class Response(NamedTuple):
    """What the readers do with a batch of slates."""

    clicked: np.ndarray  # [slates, SLATE_SIZE]
    stays: np.ndarray  # [slates]: whether the reader asks for another slate in this visit
    next_visit: np.ndarray  # [slates]: its time, which counts only if the reader does not stay


class Readers(ABC):
    """The hidden traits of ``count`` synthetic readers and of the ``articles``, and the rules by which they act."""

    memory_size = 0
    """The site keeps this many numbers for each reader from one slate to the next. They start at 0."""

    def __init__(self, articles: Articles, count: int, rng: np.random.Generator) -> None:
        self.articles = articles
        self.count = count

    @abstractmethod
    def preferences(self, articles: np.ndarray) -> np.ndarray:
        """Return [readers, articles]: the log of the weight with which each article enters a first history."""

    @abstractmethod
    def first_visits(self, draws: Draws) -> np.ndarray:
        """Return the time of each reader's first visit. ``draws`` has a stream for each reader."""

    @abstractmethod
    def respond(self, slates: Slates) -> Response:
        """Return what the readers click, whether they stay, and when they come back."""
