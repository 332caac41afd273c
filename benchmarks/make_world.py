"""Write a synthetic log in MIND's format. Without flags it is the bundled sample.

python benchmarks/make_world.py FOLDER [--users=5000 --drift=0.7 ...]
"""

import argparse
from dataclasses import fields
from pathlib import Path

from recbole_mindsim.data.synthetic.world import WorldSettings, write_world

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("folder", type=Path)
for field in fields(WorldSettings):
    parser.add_argument(
        f"--{field.name}", type=field.type, default=field.default, help=f"default {field.default}"
    )
given = vars(parser.parse_args())
write_world(given.pop("folder"), WorldSettings(**given))
