"""One policy serves one site."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch

from recbole_mindsim.data.log import HOUR
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.simulator.site import Served, Site

if TYPE_CHECKING:
    import pandas as pd


def play_site(
    site: Site, policy: Policy, retrain_hours: float, earlier: "pd.DataFrame | None" = None
) -> Iterator[tuple[Served, np.ndarray]]:
    """Each tick's slates and pools. With ``retrain_hours`` of 0, only the real log's ``earlier`` days are learned."""
    chooser, unlearned, next_lesson = policy.chooser, list[Served](), site.begin + retrain_hours * HOUR
    if chooser.learns and earlier is not None and len(earlier):
        chooser.learn_earlier(earlier)
    for _ in site.ticks():
        if retrain_hours and site.now >= next_lesson:
            if unlearned:
                chooser.learn(Served.joined(unlearned))
            unlearned, next_lesson = [], next_lesson + retrain_hours * HOUR
        pools = []
        while observation := site.requests():
            pools.append(observation["pool"])
            site.serve(policy(observation))
        if served := site.close_tick():
            unlearned += [served] * bool(chooser.learns and retrain_hours)
            yield served, np.concatenate(pools)


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """A recommender that draws from Python's, NumPy's or torch's own generator has the same luck on every site."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=[]):
        random.seed(seed), np.random.seed(seed), torch.default_generator.manual_seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(states[0]), np.random.set_state(states[1])  # noqa: NPY002
