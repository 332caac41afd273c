"""Sizes past which input is refused. Each is far above MINDlarge's."""

LINE_CHARACTERS = 1_000_000
CANDIDATES = 5_000
HISTORY = 50_000
UNPACKED_BYTES = 50 * 2**30
