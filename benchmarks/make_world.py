"""Write a synthetic log. With --visits and no other flag, it is the bundled one.

python benchmarks/make_world.py FOLDER [--users=5000 --drift=0.7 ...]
python benchmarks/make_world.py FOLDER --visits [--twin --days=28 ...]
"""

import argparse
import sys
from dataclasses import fields, replace
from pathlib import Path

from worlds.visit_world import BUNDLED, VisitWorldSettings, write_visit_world
from worlds.world import WorldSettings, write_world


def parse_arguments(
    defaults: WorldSettings | VisitWorldSettings,
) -> tuple[Path, WorldSettings | VisitWorldSettings]:
    """Return the output folder and the world's settings. The command line has a flag for each field of ``defaults``."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--visits", action="store_true", help="the world with visits and reading time")
    for field in fields(defaults):
        default = getattr(defaults, field.name)
        if field.type is bool:
            parser.add_argument(f"--{field.name}", action="store_true", help=f"default {default}")
        else:
            parser.add_argument(
                f"--{field.name}", type=field.type, default=default, help=f"default {default}"
            )
    arguments = parser.parse_args()
    values = {field.name: getattr(arguments, field.name) for field in fields(defaults)}
    return arguments.folder, replace(defaults, **values)


def main() -> None:
    """Write the log that the command line asks for."""
    # The two worlds have different flags, so the world must be known before the flags are parsed.
    if "--visits" in sys.argv:
        folder, settings = parse_arguments(BUNDLED)
        write_visit_world(folder, settings)
    else:
        folder, settings = parse_arguments(WorldSettings())
        write_world(folder, settings)


if __name__ == "__main__":
    main()
