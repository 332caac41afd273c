"""Write a synthetic log. With --visits and no other flag it is the bundled one.

python benchmarks/make_world.py FOLDER [--users=5000 --drift=0.7 ...]
python benchmarks/make_world.py FOLDER --visits [--twin --days=28 ...]
"""

import argparse
import sys
from dataclasses import fields
from pathlib import Path

from worlds.visit_world import BUNDLED, VisitWorldSettings, write_visit_world
from worlds.world import WorldSettings, write_world

settings, write = (
    (VisitWorldSettings, write_visit_world) if "--visits" in sys.argv else (WorldSettings, write_world)
)
parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
)
parser.add_argument("folder", type=Path)
parser.add_argument("--visits", action="store_true", help="the world with visits and reading time")
for field in fields(settings):
    default = getattr(BUNDLED, field.name) if settings is VisitWorldSettings else field.default
    kind = {"action": "store_true"} if field.type is bool else {"type": field.type, "default": default}
    parser.add_argument(f"--{field.name}", help=f"default {default}", **kind)
given = vars(parser.parse_args())
write(given["folder"], settings(**{field.name: given[field.name] for field in fields(settings)}))
