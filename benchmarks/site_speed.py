"""The site's speed and memory, against the bare step of ``MINDSimVisits-v0``.

python benchmarks/site_speed.py RUN
"""

import resource
import sys
import time

import gymnasium as gym
import numpy as np

from recbole_mindsim.core.resolve import defaults, resolve
from recbole_mindsim.rl.policy import open_policy
from recbole_mindsim.simulator.stored import load_simulator
from recbole_mindsim.studies.compare.arms import Arm
from recbole_mindsim.studies.compare.site import RealLog, SiteSettings, play_arm

simulator, seconds = load_simulator(sys.argv[1]), {}
env = gym.make_vec("MINDSimVisits-v0", 1024, simulator=simulator, split="test", user_source="log")
env.reset(seed=0)
actions, started = np.tile(np.arange(10), (1024, 1)), time.perf_counter()
bare = sum(env.step(actions)[4]["_time"].sum() for _ in range(200)) / (time.perf_counter() - started)
print(f"MINDSimVisits-v0: {bare:,.0f} slates a second")
settings = resolve(SiteSettings, defaults(), {"split": "test", "show_progress": False})
for readers in (100, 10_000, 100_000):
    started = time.perf_counter()
    slates = (
        play_arm(
            simulator, RealLog(), settings, "popular", Arm(open_policy("popular"), 0, "popular"), readers
        )
        .readers["slates"]
        .sum()
    )
    seconds[readers], peak = (
        time.perf_counter() - started,
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    )
    speed = slates / seconds[readers]
    print(
        f"{readers:,} readers for a week: {seconds[readers]:.1f} s, "
        f"{speed:,.0f} slates a second ({speed / bare:.2f} of that), {peak:.1f} GiB"
    )
print(f"Ten times the readers take {seconds[100_000] / seconds[10_000]:.1f} times as long")
