"""A trained run as a policy. Unlike the others, it needs RecBole and the run's text model."""

import numpy as np
import pyarrow as pa
import torch

from recbole_mindsim.data.log import Log
from recbole_mindsim.data.ragged import Ragged
from recbole_mindsim.data.splits import Split
from recbole_mindsim.inputs.batch import Batch
from recbole_mindsim.runs.run import Run
from recbole_mindsim.simulator.episodes import Episodes, Observation
from recbole_mindsim.simulator.scorers import Memory, Popular


class Trained(Popular):
    """A model that reads popularity is given the counts that ``Popular`` keeps."""

    def __init__(self, episodes: Episodes, run: Run) -> None:
        super().__init__(episodes)
        self._model, _ = run.on(Split(_catalogue(episodes.simulator.news), np.zeros(1, np.int8)))
        self._memory = Memory(len(episodes.users), run.settings.MAX_ITEM_LIST_LENGTH)

    @torch.no_grad()
    def interest(self, observation: Observation) -> np.ndarray:
        super().interest(observation)
        pool, (profile, trail, history) = observation["pool"], self._memory.update(observation)
        batch = Batch.of(
            user=np.zeros(len(pool), int),
            history=history,
            profile=profile,
            trail=trail,
            candidates=pool,
            recent_shown=self.shown[pool],
            recent_clicks=self.clicks[pool],
            recent_expected=self.shown[pool] * self.mean_rate,
            labels_hidden=np.zeros(len(pool), bool),
        ).to(self._model.device)
        parts = (
            {name: value[start : start + 64] for name, value in batch.interaction.items()}
            for start in range(0, len(pool), 64)
        )
        return torch.cat([self._model.predict(Batch(part)) for part in parts]).cpu().numpy()


def _catalogue(news: pa.Table) -> Log:
    """A log with this news, and the one impression that a log must have."""
    zero, one = np.zeros(1, np.int32), np.ones(1, np.int32)
    no_history, shown = Ragged.from_lengths(one[:0], zero), Ragged.from_lengths(one, one)
    return Log.generated("simulator", news, no_history, zero, np.zeros(1), shown, zero)
