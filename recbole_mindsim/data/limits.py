"""Sizes past which input is refused. Each is far above MINDlarge's."""

from recbole_mindsim.core.errors import InputError

LINE_CHARACTERS = 1_000_000
CANDIDATES = 5_000
HISTORY = 50_000
CLICKS = 5_000  # of one user within the log, which MINDSim reads in one pass
UNPACKED_BYTES = 50 * 2**30


def check_unpacked(file: object, size: int) -> None:
    if size > UNPACKED_BYTES:
        raise InputError(f"{file} unpacks to more than the limit of {UNPACKED_BYTES >> 30} GiB.")


def check_line(file: object, number: int, line: str) -> None:
    if len(line.rstrip("\n")) > LINE_CHARACTERS:
        raise InputError(f"{file}, line {number}: longer than the limit of {LINE_CHARACTERS:,} characters.")
