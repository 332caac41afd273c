"""One step of an environment. It joins the readers' responses and their pools in one call, which saves time.

``batch.records`` has each row's episode, and ``batch.readers.records`` its reader. A reader's ``time`` is that of their
last slate, and ``now`` that of their next. Readers have *habits* if a model of visits decides when they come back, and
otherwise ``habits.visit_rate`` is empty. ``rules.seconds`` is how long an episode lasts, or 0 if it lasts for
``record.length`` slates. ``uniform(key, draws.X)`` is the random number that a key gives for the purpose X.
"""

import numpy as np

from recbole_mindsim.core.jit import compiled, inlined, subroutine
from recbole_mindsim.core.maths import copy
from recbole_mindsim.core.prefetch import prefetch, prefetch_entry
from recbole_mindsim.core.team import finish_part, is_finished_soon, next_job_number, offer_parts, take_part
from recbole_mindsim.data.log import HOUR
from recbole_mindsim.data.visits import VISIT_GAP
from recbole_mindsim.simulator.kernel import draws
from recbole_mindsim.simulator.kernel.draws import uniform
from recbole_mindsim.simulator.kernel.layout import TILE, EpisodeBatch
from recbole_mindsim.simulator.kernel.mindsim import start_users
from recbole_mindsim.simulator.kernel.pools import (
    describe_candidates,
    draw_pool,
    draw_pool_and_queue,
    record_showings,
    replace_article,
)
from recbole_mindsim.simulator.kernel.readers import (
    AFTER_CLICKS,
    BEFORE_CLICKS,
    after_clicks,
    click_with_transformer,
    next_episode_key,
    prefetch_article,
    prefetch_reader,
    score_slate,
    start_reader,
)
from recbole_mindsim.simulator.kernel.visits import draw_first_visit

RESTART = 4
"""This flag for ``step`` starts a new episode for each user whose episode is over."""
UNFINISHED = -1
"""``step`` returns this if it has given up waiting for a helper."""


@compiled
def step(batch: EpisodeBatch, rows: np.ndarray, actions: np.ndarray, phases: int, thread_count: int) -> int:
    """Show the users ``rows`` the slates of ``actions`` [rows, slate], which are indices into their pools.

    ``phases`` holds the flags ``BEFORE_CLICKS`` and ``AFTER_CLICKS`` for those whose episode is running, and
    ``RESTART`` for the others. Return the most tokens that MINDSim's encoder now holds for one of these users.

    The threads share tiles of users as ``core/team.py`` describes. Helpers call this function too, and only their
    ``batch`` is used. A separate function for them would compile the whole step twice.
    """
    job = batch.job
    if batch.thread:
        _help_with_steps(batch)
        return 0

    record = job.records[0]
    record.row_count = len(rows)
    record.phases = phases
    record.thread_count = thread_count
    record.tile_count = thread_count * -(-len(rows) // (thread_count * TILE))
    copy(rows, job.rows, len(rows))
    for index in range(len(actions)):
        copy(actions[index], job.actions[index], actions.shape[1])
    offer_parts(job.board, record.tile_count)
    _step_offered_tiles(batch)
    for tile in range(record.tile_count):
        if not is_finished_soon(job.board, tile):
            return UNFINISHED
    return _most_tokens(batch, rows)


@inlined
def _most_tokens(batch: EpisodeBatch, rows: np.ndarray) -> int:
    """Return the most tokens that MINDSim's encoder holds for one of ``rows``, or 0 for any other user model."""
    token_counts = batch.transformer.token_counts
    most_tokens = 0
    if len(token_counts):
        for row in rows:
            most_tokens = max(most_tokens, token_counts[row])
    return most_tokens


@inlined
def _help_with_steps(batch: EpisodeBatch) -> None:
    """Take part in each step, for as long as the next one follows at once."""
    last_number = 0
    number = next_job_number(batch.job.board, last_number)
    while number != last_number:
        _step_offered_tiles(batch)
        last_number = number
        number = next_job_number(batch.job.board, last_number)


@subroutine
def _step_offered_tiles(batch: EpisodeBatch) -> None:
    """Step each tile that no other thread has taken.

    A thread begins with the same tile at every step, so that its users are still in its cache. The leader may start a
    new job at any time, unless this thread holds a tile. So the job's record is read again after each tile is taken.
    """
    job = batch.job
    record = job.records[0]
    tile_count = record.tile_count
    first_tile = tile_count * batch.thread // record.thread_count
    for offset in range(tile_count):
        tile = (first_tile + offset) % tile_count
        if take_part(job.board, tile):
            first = record.row_count * tile // record.tile_count
            last = record.row_count * (tile + 1) // record.tile_count
            _step_tile(batch, job.rows[first:last], job.actions[first:last], record.phases)
            finish_part(job.board, tile)


@inlined
def _step_tile(batch: EpisodeBatch, rows: np.ndarray, actions: np.ndarray, phases: int) -> None:
    """Run the ``phases`` of ``step`` for at most ``TILE`` users.

    A record's ``stepped`` says that this step showed a slate, and did not just restart.
    """
    transformer = batch.transformer
    scratch = batch.reader_scratch
    has_transformer = len(transformer.queries) > 0  # whether the user model is MINDSim
    if phases & BEFORE_CLICKS:
        running_count = 0
        for index, row in enumerate(rows):
            if index + 1 < len(rows):
                _prefetch_slate(batch, rows[index + 1], actions[index + 1])
            batch.records[row].stepped = not batch.records[row].is_over
            if batch.records[row].stepped:
                _offer_slate(batch, row, actions[index])
                score_slate(batch.reader_tables, batch.readers, transformer, scratch, row)
                scratch.rows[running_count] = row
                running_count += 1
        if has_transformer:
            click_with_transformer(batch.reader_tables, batch.readers, transformer, scratch, running_count)

    started_count = 0
    for index, row in enumerate(rows):
        if index + 1 < len(rows):
            _prefetch_pool(batch, rows[index + 1])
        reader = batch.readers.records[row]
        if phases & AFTER_CLICKS and batch.records[row].stepped:
            _finish_step(batch, row, actions[index])
        elif phases & RESTART and batch.records[row].is_over:
            _start_episode(batch, row)
            if has_transformer:
                vector = batch.reader_tables.user_vectors[reader.user]
                copy(vector, scratch.transformer.tokens[started_count], len(vector))
                scratch.rows[started_count] = row
                started_count += 1
        else:
            continue
        if batch.pool_tables.follows_clock:
            draw_pool(batch.pool_tables, batch.pools, batch.pool_scratch, row, reader.now, reader.step_key)
    if has_transformer:
        start_users(transformer, scratch.transformer, scratch.rows, started_count)


@compiled
def describe_pools(
    batch: EpisodeBatch, rows: np.ndarray, indices: np.ndarray, candidates: np.ndarray
) -> None:
    """Fill ``candidates`` [rows, indices] with the ``CANDIDATE`` records of these ``indices`` of the users' pools."""
    for index, row in enumerate(rows):
        reader = batch.readers.records[row]
        appeals = batch.hidden_appeals[reader.replication]
        describe_candidates(
            batch.pool_tables, batch.pools, appeals, row, reader.now, indices, candidates[index]
        )


@inlined
def _prefetch_slate(batch: EpisodeBatch, row: int, action: np.ndarray) -> None:
    """Begin to fetch what is needed to show this user the pool's articles at ``action``."""
    prefetch_reader(batch.reader_tables, batch.readers, batch.transformer, row)
    pools = batch.pools
    moment = pools.records[row].moment
    hidden_appeals = batch.hidden_appeals[batch.readers.records[row].replication, moment]
    for index in action:
        prefetch_article(batch.reader_tables, pools.articles[row, index], moment, pools.columns[row, index])
        prefetch_entry(hidden_appeals, pools.columns[row, index])
        prefetch_entry(pools.shown_at[row], pools.showing_indices[row, index])


@inlined
def _prefetch_pool(batch: EpisodeBatch, row: int) -> None:
    """Begin to fetch what is needed to renew this user's pool."""
    prefetch(batch.pools.showings[row])


@inlined
def _offer_slate(batch: EpisodeBatch, row: int, action: np.ndarray) -> None:
    """Make the pool's articles at ``action`` the reader's candidates. A repeated index leaves its position empty."""
    candidates = batch.readers.candidates[row]
    reader = batch.readers.records[row]
    appeals = batch.hidden_appeals[reader.replication]
    describe_candidates(batch.pool_tables, batch.pools, appeals, row, reader.now, action, candidates)
    for position in range(len(action)):
        is_repeat = False
        for earlier in range(position):
            is_repeat |= action[earlier] == action[position]
        if is_repeat:
            candidates[position].article = 0


@inlined
def _finish_step(batch: EpisodeBatch, row: int, action: np.ndarray) -> None:
    """Finish the step after the user's clicks: draw their reading, update their pool and time, and set the reward.

    It also notes whether the episode has ended. ``action`` [slate] holds the indices into the pool that were shown.

    A pool without a clock replaces ``expiring`` articles after each slate. A visit ends after ``VISIT_GAP`` seconds
    without a slate. ``has_left`` means that the reader has gone for good, which only the long-term task assumes.
    """
    rules = batch.rules
    record = batch.records[row]
    readers = batch.readers
    reader = readers.records[row]
    pool_tables = batch.pool_tables
    after_clicks(batch.reader_tables, readers, batch.reader_scratch, row)
    record_showings(
        pool_tables, batch.pools, row, reader.time, action, readers.slate[row], readers.clicks[row]
    )
    if not pool_tables.follows_clock:
        reader.now += rules.slate_seconds
        pool_size = batch.pools.articles.shape[1]
        # The indices of the pool expire in turn. The argument False says that the article was not clicked.
        for number in range((reader.slates - 1) * pool_tables.expiring, reader.slates * pool_tables.expiring):
            replace_article(pool_tables, batch.pools, row, number % pool_size, False)
    elif not len(batch.reader_tables.visits.habits.visit_rate):
        # Without habits, the slates are spread evenly over the period.
        reader.now += (rules.last_time - rules.first_time) / record.length
        reader.visit_ended = reader.now - reader.time >= VISIT_GAP

    is_at_end = reader.now >= reader.end if rules.seconds else reader.slates >= record.length
    record.reward = reader.seconds if rules.rewards_seconds else reader.click_count
    record.terminated = reader.has_left
    record.truncated = is_at_end and not reader.has_left
    record.is_over = is_at_end or reader.has_left


@subroutine
def _start_episode(batch: EpisodeBatch, row: int) -> None:
    """Draw a user, a replication, a length and a starting time for ``row``. The step that does so earns nothing."""
    tables = batch.reader_tables
    record = batch.records[row]
    reader = batch.readers.records[row]
    key = next_episode_key(batch.readers, row)
    reader.user = int(uniform(key, draws.USER) * (len(tables.history_offsets) - 1))
    reader.replication = int(uniform(key, draws.REPLICATION) * len(tables.replications.response))
    start_reader(tables, batch.readers, row)
    record.length = np.searchsorted(batch.rules.cumulative_length_shares, uniform(key, draws.EPISODE_LENGTH))
    record.is_over = False
    record.stepped = False
    record.terminated = False
    record.truncated = False
    record.reward = 0

    pool = batch.pools.records[row]
    batch.pools.showings[row, :] = 0
    reader.end = np.inf
    if batch.pool_tables.follows_clock:
        pool.moment = 0
        _start_clock(batch, row)
    else:
        pool.moment = int(uniform(key, draws.MOMENT) * len(batch.rules.moment_times))
        reader.now = batch.rules.moment_times[pool.moment]
        # Without a clock the pool stays at one moment, and is refilled from a queue of that moment's articles.
        draw_pool_and_queue(batch.pool_tables, batch.pools, batch.pool_scratch, row, key)


@inlined
def _start_clock(batch: EpisodeBatch, row: int) -> None:
    """Draw the time of the user's first slate and, for an episode that lasts some days, set its end."""
    rules = batch.rules
    visits = batch.reader_tables.visits
    reader = batch.readers.records[row]
    length = batch.records[row].length
    period_seconds = rules.last_time - rules.first_time
    draw = uniform(reader.episode_key, draws.EPISODE_START)
    if not len(visits.habits.visit_rate):
        # Without habits, the slates are spread evenly over the period, so the first falls within the first interval.
        reader.now = rules.first_time + draw * period_seconds / length
        return
    # An episode with a fixed number of slates begins early enough for one visit per slate, if the period allows it.
    needed_seconds = rules.seconds or HOUR * length / visits.habits.visit_rate[reader.user]
    start = rules.first_time + draw * max(0, period_seconds - needed_seconds)
    if rules.seconds:
        reader.end = start + rules.seconds
    reader.now = draw_first_visit(visits, reader, start, reader.end if rules.seconds else rules.last_time)
