"""Peak memory of the Sinkhorn divergence at the fidelity report's largest size, on distinct random points."""

import resource
import time

import numpy as np
from measure import machine

from recbole_mindsim.simulator.slates import unit
from recbole_mindsim.studies.fidelity.likeness import MOST_SAMPLES
from recbole_mindsim.studies.fidelity.sinkhorn import sinkhorn

started = time.perf_counter()
sinkhorn(*unit(np.random.default_rng(0).normal(size=(2, MOST_SAMPLES, 64))))
peak, whole = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 4 * 4 * MOST_SAMPLES**2 / 2**30
print(
    f"{MOST_SAMPLES:,} samples: {time.perf_counter() - started:.0f} s, {peak:.2f} GiB for the process; {machine()}"
)
print(f"That is {peak / whole:.0%} of the {whole:.1f} GiB that four whole cost matrices take.")
