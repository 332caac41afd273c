"""Plays a stored simulator briefly, which fills Numba's cache for all the processes of the tests."""

import tempfile
from pathlib import Path

import gymnasium as gym

import recbole_mindsim as rm

SIMULATOR = Path(__file__).with_name("release_3") / "stored" / "simulator"

if __name__ == "__main__":
    gym.make("MINDSim-v0", simulator=SIMULATOR, pool_size=10).reset()
    with tempfile.TemporaryDirectory() as scratch:
        sizes = {"users": 20, "days": 0.1, "replications": 2, "slate_size": 3}
        rm.compare(SIMULATOR, ["random", "content"], output=scratch, show_progress=False, **sizes)
