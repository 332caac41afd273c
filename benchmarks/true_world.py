"""The synthetic world with visits, as the studies of known truth use it.

Its log has 29 days: three weeks for training, a day for validation and a week for the test. ``visit_truth.py`` trains
a simulator on that log. A script that uses the simulator must be given the same flags for the world.
"""

import argparse

from worlds.visit_world import VisitWorldSettings
from worlds.world import START

from recbole_mindsim.data.log import DAY

LOGGED_USERS = 1000
SPLIT_SETTINGS = {"valid_start": "2024-01-22", "test_start": "2024-01-23"}
TEST_DAYS = 7
TEST_START = START + 22 * DAY
TEST_END = TEST_START + TEST_DAYS * DAY

# These are the defaults of the simulator's environments, which a policy must also find in the world.
SLATE_SIZE = 10
OBSERVED_HISTORY_LENGTH = 5


def add_world_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that ``world_settings`` reads."""
    parser.add_argument("--twin", action="store_true", help="use the twin, where bait only seems to do harm")
    parser.add_argument(
        "--logged_users", type=int, help="the readers in the log, in place of the world's usual number"
    )


def world_settings(arguments: argparse.Namespace) -> VisitWorldSettings:
    """Return the settings of the world that the flags describe."""
    users = arguments.logged_users or LOGGED_USERS
    return VisitWorldSettings(users=users, days=29, seed=2027, twin=arguments.twin)
