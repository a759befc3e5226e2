"""The processes of a session that launched something, and their ranks."""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from mage_tui import text
from mage_tui.analysis.launches.arrays import Array
from mage_tui.errors import MageError
from mage_tui.snapshot import Process
from mage_tui.store.format import chunks
from mage_tui.store.format.schema import has_table

TABLES = (
    "CREATE TABLE IF NOT EXISTS processes (pid INTEGER PRIMARY KEY, calls INTEGER NOT NULL, total_ns INTEGER NOT NULL)",
    "CREATE TABLE IF NOT EXISTS card_users (device INTEGER NOT NULL, pid INTEGER NOT NULL, PRIMARY KEY (device, pid))",
)
UNKNOWN_CARD = -1
MOST_LISTED = 16


def count_processes(connection: sqlite3.Connection, launches: Array, devices: Array | None = None) -> None:
    """`devices` has each launch's GPU, or UNKNOWN_CARD."""
    add = "ON CONFLICT (pid) DO UPDATE SET calls = calls + excluded.calls, total_ns = total_ns + excluded.total_ns"
    connection.executemany(f"INSERT INTO processes VALUES (?, ?, ?) {add}", sums := list(_sums(launches)))
    if devices is None:
        return
    for pid, _, _ in sums:
        used = np.bincount(np.compress(launches["pid"] == pid, devices) - UNKNOWN_CARD)
        rows = [(card + UNKNOWN_CARD, pid) for card in np.flatnonzero(used).tolist()]
        connection.executemany("INSERT OR IGNORE INTO card_users VALUES (?, ?)", rows)


def card_users(connection: sqlite3.Connection) -> list[tuple[int, int]]:
    """Cards, and the pids that launched on them. Empty where the file does not tell."""
    rows = connection.execute("SELECT device, pid FROM card_users") if has_table(connection, "card_users") else ()
    return [(int(card), int(pid)) for card, pid in rows]


def own_cards(connection: sqlite3.Connection, pid: int) -> set[int]:
    """Its GPUs if it had all of them to itself, so that their totals are its own. Otherwise none."""
    users = card_users(connection)
    cards = {card for card, user in users if user == pid}
    return set() if any(card == UNKNOWN_CARD or (card in cards and user != pid) for card, user in users) else cards


def read_processes(connection: sqlite3.Connection) -> tuple[Process, ...]:
    """By rank, and then by pid. A file without the table has its stored launches counted."""
    if has_table(connection, "processes"):
        sums = connection.execute("SELECT pid, calls, total_ns FROM processes").fetchall()
    else:
        stored = connection.execute("SELECT data, orders FROM launch_chunks")
        sums = [each for columns in stored for each in _sums(chunks.decode_ordered(*columns))]
    calls, total_ns = Counter[int](), Counter[int]()
    for pid, count, time_ns in sums:
        calls[int(pid)] += int(count)
        total_ns[int(pid)] += int(time_ns)
    ranks = {pid: int(rank) for pid, rank in connection.execute("SELECT pid, rank FROM ranks")}
    found = (Process(pid, ranks.get(pid), calls[pid], total_ns[pid]) for pid in calls)
    return tuple(sorted(found, key=lambda each: (each.rank is None, each.rank or 0, each.pid)))


def choose_process(processes: Sequence[Process], *, rank: int | None, pid: int | None) -> int:
    """The pid of the one process that has this rank or this pid."""
    found = [each for each in processes if rank in (None, each.rank) and pid in (None, each.pid)]
    if len(found) == 1:
        return found[0].pid
    wanted = _described(rank, pid)
    if found:
        raise MageError(f"{len(found)} processes have {wanted}. Choose one with --pid: {_listed(found)}.")
    others = f"These have: {_listed(processes)}." if processes else "Nor has any other."
    raise MageError(f"No process with {wanted} has launched anything. {others}")


def _described(rank: int | None, pid: int | None) -> str:
    if rank is None or pid is None:
        return f"pid {pid}" if rank is None else f"rank {rank}"
    return f"rank {rank} (pid {pid})"


def _listed(processes: Sequence[Process]) -> str:
    return text.first_of([_described(each.rank, each.pid) for each in processes], MOST_LISTED)


def _sums(launches: Array) -> Iterator[tuple[int, int, int]]:
    pids, is_call = np.ascontiguousarray(launches["pid"]), ~launches["tuning"]
    for pid in pids[:1] if (pids == pids[:1]).all() else np.unique(pids):
        own = is_call & (pids == pid)
        yield int(pid), int(own.sum()), int(launches["duration"].sum(where=own))
