"""The calendar that all newsrooms share. Times are seconds since 1970, in UTC."""

HOUR = 3600
DAY = 24 * HOUR
TICK = 600
"""The counts that a recommender sees, and the list of live articles, move in steps of this many seconds."""

LOG_DAYS = 12
TEST_DAYS = 3

LOG_START = 1_738_540_800  # Monday, 3 February 2025
LOG_END = LOG_START + LOG_DAYS * DAY
TEST_START = LOG_END - TEST_DAYS * DAY  # when the challengers take over
VALID_START = TEST_START - DAY
