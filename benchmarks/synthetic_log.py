"""A synthetic event log with Zipf popularity and planted groups of items.

The item of rank r has a probability proportional to 1/r. Ranks fall into bands, 1–100, 101–1,000 and so on, and each
band is dealt into groups of 100. A session picks a group by its popularity, and draws each item from that group, or
with the probability `NOISE_PROBABILITY` from the whole catalog. A few more sessions list every item once.
"""

import math
from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

GROUP_SIZE, SESSION_LENGTH, SESSIONS_PER_USER = 100, 20, 4
NOISE_PROBABILITY = 0.1
SESSION_GAP_SECONDS = 1800
STRING_ID_PREFIX = "item-"
_SESSIONS_PER_CHUNK = 50_000
_MIN_USER_COUNT = 10_000  # a session starts each second, so this separates those of one user by more than the gap


class Catalog:
    """Items have indices in group order: index i is in group i // GROUP_SIZE."""

    def __init__(self, item_count: int) -> None:
        powers = (GROUP_SIZE * 10**exponent for exponent in range(10))
        self.bands = list(pairwise([0, *(power for power in powers if power < item_count), item_count]))
        self.ids = np.random.default_rng(0).permutation(item_count)

    def compute_cumulative_weights(self) -> np.ndarray:
        ranks = [np.arange(start + 1.0, stop + 1).reshape(GROUP_SIZE, -1).T.ravel() for start, stop in self.bands]
        return np.append(0, np.cumsum(1 / np.concatenate(ranks)))


def _iter_session_chunks(catalog: Catalog, session_count: int) -> Iterator[np.ndarray]:
    """Matrices of item indices, with a session in each row."""
    rng, weights, item_count = np.random.default_rng(1), catalog.compute_cumulative_weights(), len(catalog.ids)
    group_weights = weights[::GROUP_SIZE].copy()
    listing_sessions = rng.permuted(np.arange(item_count, dtype=np.int32).reshape(-1, GROUP_SIZE), axis=1)
    listing_sessions = rng.permutation(listing_sessions.reshape(-1, SESSION_LENGTH))
    drawn_count, chunk_count = session_count - len(listing_sessions), math.ceil(session_count / _SESSIONS_PER_CHUNK)
    for index, listed in enumerate(np.array_split(listing_sessions, chunk_count)):
        row_count = len(range(index, drawn_count, chunk_count))
        # Sorted values keep the binary searches in the cache.
        groups = group_weights.searchsorted(np.sort(rng.random(row_count)) * weights[-1], "right")[:, None] - 1
        values = rng.uniform(group_weights[groups], group_weights[groups + 1], (row_count, SESSION_LENGTH))
        sessions = weights.searchsorted(values, "right") - 1
        is_noise = rng.random(sessions.shape) < NOISE_PROBABILITY
        noise = weights.searchsorted(np.sort(rng.random(is_noise.sum())) * weights[-1], "right") - 1
        sessions[is_noise] = rng.permutation(noise)
        yield rng.permutation(np.concatenate([np.minimum(sessions, item_count - 1), listed]))


def _format_ids(ids: np.ndarray, prefix: str | None) -> pa.Array:
    return pa.array(ids) if prefix is None else pc.binary_join_element_wise(prefix, pa.array(ids).cast("string"), "")


def _iter_event_tables(catalog: Catalog, session_count: int, has_string_ids: bool) -> Iterator[pa.Table]:
    """Each table is in time order, so the users are interleaved. A user's sessions are far apart in the log."""
    rng, first_session = np.random.default_rng(2), 0
    user_count = max(session_count // SESSIONS_PER_USER, _MIN_USER_COUNT)
    for sessions in _iter_session_chunks(catalog, session_count):
        numbers = first_session + np.arange(len(sessions))
        seconds = (numbers[:, None] + rng.integers(1, 60, sessions.shape).cumsum(axis=1)).ravel()
        order, first_session = np.argsort(seconds), first_session + len(sessions)
        users, items = (numbers % user_count).repeat(SESSION_LENGTH)[order], catalog.ids[sessions.ravel()[order]]
        yield pa.table(
            {
                "user": _format_ids(users, "user-" if has_string_ids else None),
                "item": _format_ids(items, STRING_ID_PREFIX if has_string_ids else None),
                "time": 1_700_000_000 + seconds[order],
            }
        )


def _write_text(path: Path, catalog: Catalog, session_count: int, has_string_ids: bool) -> None:
    options = pa.csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    with path.open("wb") as file:
        for sessions in _iter_session_chunks(catalog, session_count):
            columns = [
                _format_ids(catalog.ids[row], STRING_ID_PREFIX if has_string_ids else None) for row in sessions.T
            ]
            pa.csv.write_csv(pa.table(columns, list(map(str, range(SESSION_LENGTH)))), file, options)


def write_log(path: Path, catalog: Catalog, event_count: int, has_string_ids: bool) -> None:
    """Write events as .parquet or .csv, or sessions as the lines of a .txt file."""
    temporary_path, session_count = path.with_name(f".{path.name}"), event_count // SESSION_LENGTH
    if path.suffix == ".txt":
        _write_text(temporary_path, catalog, session_count, has_string_ids)
    else:
        tables = _iter_event_tables(catalog, session_count, has_string_ids)
        first_table = next(tables)
        if path.suffix == ".csv":
            options = pa.csv.WriteOptions(quoting_style="none", quoting_header="none")
            writer = pa.csv.CSVWriter(temporary_path, first_table.schema, write_options=options)
        else:
            writer = pq.ParquetWriter(temporary_path, first_table.schema, use_dictionary=False)
        with writer:
            for table in chain([first_table], tables):
                writer.write_table(table)
    temporary_path.rename(path)
