"""Input that exceeds one of these limits is refused. All of them are far above what MINDlarge needs."""

from recbole_mindsim.core.errors import InputError

_GIB = 2**30

LINE_CHARACTERS = 1_000_000
CANDIDATES = 5_000  # in one impression
HISTORY = 50_000  # clicks in one history
CLICKS = 5_000  # of one user within the log, which MINDSim reads in one pass
UNPACKED_BYTES = 50 * _GIB


def check_unpacked(file: object, size: int) -> None:
    """Refuse ``file`` if its unpacked ``size`` in bytes is over the limit."""
    if size > UNPACKED_BYTES:
        raise InputError(f"{file} unpacks to more than the limit of {UNPACKED_BYTES // _GIB} GiB.")


def check_line(file: object, number: int, line: str) -> None:
    """Refuse ``line``, which has this line ``number`` in ``file``, if it is too long."""
    if len(line.rstrip("\n")) > LINE_CHARACTERS:
        raise InputError(f"{file}, line {number}: longer than the limit of {LINE_CHARACTERS:,} characters.")
