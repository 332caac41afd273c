"""What is uncertain about a simulator itself, and is drawn once for a whole replication of an experiment."""

from typing import NamedTuple

import numpy as np

from recbole_mindsim.simulator.reader.response import ENSEMBLE_SIZE


class Replications(NamedTuple):
    """A table with a row for each replication. The compiled step takes it as data, and each reader names a row.

    An episode draws a row at random, and a site divides its readers among the rows.
    """

    response: np.ndarray  # which member of each response network's ensemble is used

    @classmethod
    def of_ensemble(cls) -> "Replications":
        """Return a replication for each member of the ensembles."""
        return cls(response=np.arange(ENSEMBLE_SIZE))
