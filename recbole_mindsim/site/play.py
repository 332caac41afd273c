"""Lets one policy serve one site.

A *tick* is ten minutes of the site's clock. In each, the site serves batches of requests until few readers or none are
waiting. A ``Served`` records slates with their readers, times and clicks.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
import torch

from recbole_mindsim.data.log import HOUR
from recbole_mindsim.rl.policy import Policy
from recbole_mindsim.rl.served import Served
from recbole_mindsim.site.site import Site


def play_site(
    site: Site, policy: Policy, retrain_hours: float, earlier_events: pd.DataFrame | None = None
) -> Iterator[Served]:
    """Play the site to its end, and yield the slates of each tick that had any.

    If the policy learns, it is first given ``earlier_events``, the real log's impressions before the site's first
    day, unless they are None. After that it gets the site's new slates every ``retrain_hours``, or never if that is 0.
    """
    chooser = policy.chooser
    if chooser.learns and earlier_events is not None and len(earlier_events):
        chooser.learn_earlier(earlier_events)
    retrains = chooser.learns and retrain_hours > 0
    next_retraining = site.begin + retrain_hours * HOUR
    pending: list[Served] = []
    for _ in site.ticks():
        if retrains and site.now >= next_retraining:
            if pending:
                chooser.learn(Served.joined(pending))
            pending = []
            next_retraining += retrain_hours * HOUR
        while observation := site.requests():
            site.serve(policy(observation))
        if served := site.close_tick():
            if retrains:
                pending.append(served)
            yield served


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """Seed the global generators of Python, NumPy and torch, and restore them afterwards.

    A recommender that draws from one of them then gets the same random numbers on every site.
    """
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
