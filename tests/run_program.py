"""Runs a release's ``program.py`` unchanged, but spares it the work that no documented name depends on.

python run_program.py PROGRAM
"""

import runpy
import sys
from unittest.mock import patch

from recbole_mindsim.core.workers import Workers


def workers_without_local_ray(_count, address, use_gpu):
    """Run the trials of ``tune`` in this process, unless an address is given. ``test_ray.py`` starts Ray."""
    return Workers(None, address, use_gpu)


if __name__ == "__main__":
    with (
        patch("recbole_mindsim.studies.tune.command.Workers", workers_without_local_ray),
        # A program checks what can be called and what is written, and not how well a simulator fits.
        patch("recbole_mindsim.simulator.reader.fit_choice._SLATES", 1000),
        patch("recbole_mindsim.simulator.reader.fit_response._ROUNDS", 1),
        patch("recbole_mindsim.simulator.reader.smoothing._FITTING_ROUNDS", 2),
        patch("recbole_mindsim.simulator.reader.smoothing._SMOOTHING_ROUNDS", 1),
        patch("recbole_mindsim.simulator.reader.filtering._MOST_CHUNKS", 10),
    ):
        runpy.run_path(sys.argv[1], run_name="__main__")
