"""A model and a policy for tests on Ray. They leave their marks in the working folder."""

import os
import signal
from pathlib import Path

import numpy as np
import ray

from recbole_mindsim.model.mindsim_baselines.bpr import NewsBPR


class Mortal(NewsBPR):
    """Kills its own worker in the second epoch, once for each file that a test has put in ``lives/``."""

    epochs = 0

    def train(self, mode=True):
        self.epochs += mode
        if self.epochs == 2 and ray.is_initialized():
            for life in Path("lives").glob("*"):
                life.unlink(missing_ok=True)
                os.kill(os.getpid(), signal.SIGKILL)
        return super().train(mode)


def first_ten(observation):
    if ray.is_initialized():
        Path(f"node-{ray.get_runtime_context().get_node_id()}").touch()
    return np.tile(np.arange(10), (len(observation["pool"]), 1))
