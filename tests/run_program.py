"""Runs a release's ``program.py`` unchanged, but spares it the work that no documented name depends on.

python run_program.py PROGRAM
"""

import runpy
import sys
from unittest.mock import patch

from shorter_fit import ROUGH_FIT, shorten_fits

from recbole_mindsim.core.bundled import PROPERTIES
from recbole_mindsim.core.resolve import _bundled
from recbole_mindsim.core.workers import Workers


def workers_without_local_ray(_count, address, use_gpu):
    """Run the trials of ``tune`` in this process, unless an address is given. ``test_ray.py`` starts Ray."""
    return Workers(None, address, use_gpu)


if __name__ == "__main__":
    # A program checks what can be called and what is written, and not how well a simulator fits.
    shorten_fits(ROUGH_FIT)
    with (
        patch("recbole_mindsim.studies.tune.command.Workers", workers_without_local_ray),
        patch.dict(_bundled(PROPERTIES / "overall.yaml"), replications=2),
    ):
        runpy.run_path(sys.argv[1], run_name="__main__")
