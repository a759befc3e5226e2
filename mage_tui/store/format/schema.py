"""The layout of a session file, and the checks that come before it is opened."""

import sqlite3
import struct
from contextlib import closing
from pathlib import Path

from mage_tui.errors import MageError

APPLICATION_ID = int.from_bytes(b"mage")
FORMAT_VERSION = 3
"""Each has a file in tests/store/formats, which must go on opening whole."""
SUFFIX = ".mage"
MARKS = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"

_FORMAT_1 = """
CREATE TABLE session (
    id TEXT NOT NULL, name TEXT, command TEXT NOT NULL, started_at REAL NOT NULL,
    status TEXT NOT NULL, exit_code INTEGER, clock TEXT, elapsed_ns INTEGER NOT NULL, dropped INTEGER NOT NULL,
    calls INTEGER NOT NULL, total_ns INTEGER NOT NULL,
    first_launch_ns INTEGER, last_end_ns INTEGER, launches_cut_ns INTEGER, settled_ns INTEGER, gpu_note TEXT,
    revision INTEGER NOT NULL DEFAULT 0, heartbeat_at REAL, host TEXT, live_folder TEXT, has_gaps INTEGER,
    unfinished TEXT, parent TEXT, arrived_ns INTEGER, provenance TEXT, annotation TEXT, progress TEXT
);
CREATE TABLE kernels (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, full_name TEXT NOT NULL, kind TEXT NOT NULL, clock TEXT NOT NULL,
    source_file TEXT, source_line INTEGER, source_text TEXT
);
CREATE TABLE devices (
    id INTEGER PRIMARY KEY, uuid TEXT, name TEXT, "index" INTEGER, used INTEGER NOT NULL, compute_capability TEXT,
    sm_count INTEGER, memory_bytes INTEGER, memory_bus_bits INTEGER, max_sm_clock_mhz INTEGER,
    max_memory_clock_mhz INTEGER, driver TEXT, busy_ns INTEGER, l2_bytes INTEGER, measured_roofs TEXT
);
CREATE TABLE variants (
    id INTEGER PRIMARY KEY, kernel_id INTEGER NOT NULL REFERENCES kernels, device INTEGER REFERENCES devices,
    grid TEXT, block TEXT, registers INTEGER, shared_bytes INTEGER, warps INTEGER, stages INTEGER, spills INTEGER,
    constexprs TEXT NOT NULL, arguments TEXT, cost_flops REAL, cost_bytes REAL, cost_source TEXT, cost_note TEXT,
    cost_flops_by_type TEXT, cost_matmul_flops REAL, cost_requested_bytes REAL, cost_strided TEXT,
    code TEXT, op_id INTEGER REFERENCES ops, revision INTEGER NOT NULL DEFAULT 0, counters TEXT
);
CREATE INDEX variants_by_revision ON variants (revision);
CREATE TABLE totals (
    variant_id INTEGER PRIMARY KEY REFERENCES variants, revision INTEGER NOT NULL,
    calls INTEGER NOT NULL, total_ns INTEGER NOT NULL, median_ns REAL, p99_ns REAL, min_ns INTEGER, max_ns INTEGER,
    autotune_calls INTEGER NOT NULL, autotune_ns INTEGER NOT NULL,
    trend_step_ns INTEGER NOT NULL, trend BLOB NOT NULL, histogram BLOB NOT NULL
);
CREATE TABLE launch_chunks (
    id INTEGER PRIMARY KEY, first_start_ns INTEGER NOT NULL, last_end_ns INTEGER NOT NULL, count INTEGER NOT NULL,
    data BLOB NOT NULL, orders BLOB
);
CREATE INDEX launch_chunks_by_end ON launch_chunks (last_end_ns);
CREATE TABLE gpu_samples (
    device INTEGER NOT NULL REFERENCES devices, number INTEGER NOT NULL, time_ns INTEGER NOT NULL,
    utilization REAL, memory_used_bytes INTEGER, power_w REAL, power_limit_w REAL, temperature_c INTEGER,
    sm_clock_mhz INTEGER, memory_clock_mhz INTEGER, throttle_reasons TEXT,
    sm_activity REAL, tensor_activity REAL, dram_activity REAL, processes TEXT,
    PRIMARY KEY (device, number)
) WITHOUT ROWID;
CREATE TABLE output (start INTEGER PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE notes (id INTEGER PRIMARY KEY, text TEXT NOT NULL UNIQUE);
CREATE VIEW kernel_summary AS
    SELECT kernels.id, name, kind, sum(calls) AS calls, sum(total_ns) / 1000.0 AS total_us,
           sum(total_ns) / 1000.0 / nullif(sum(calls), 0) AS mean_us, sum(autotune_calls) AS autotune_calls, full_name
    FROM kernels JOIN variants ON kernel_id = kernels.id JOIN totals ON variant_id = variants.id
    GROUP BY kernels.id ORDER BY total_us DESC;
"""

ADDED_IN_2 = """
CREATE TABLE ops (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, arguments TEXT NOT NULL, backward TEXT, module TEXT, file TEXT,
    line INTEGER, cost_flops REAL, cost_bytes REAL, cost_source TEXT, cost_note TEXT, cost_flops_by_type TEXT,
    cost_matmul_flops REAL, cost_requested_bytes REAL, cost_strided TEXT, calls INTEGER NOT NULL, unshared TEXT
);
CREATE TABLE listings (code TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE tunings (
    id INTEGER PRIMARY KEY, kernel TEXT NOT NULL, start_ns INTEGER NOT NULL, duration_ns INTEGER NOT NULL,
    "key" TEXT NOT NULL, trials TEXT NOT NULL, winner TEXT, pid INTEGER NOT NULL
);
CREATE TABLE compilations (
    id INTEGER PRIMARY KEY, kernel TEXT NOT NULL, start_ns INTEGER NOT NULL, duration_ns INTEGER NOT NULL,
    compiler TEXT NOT NULL, cached INTEGER NOT NULL, tuning INTEGER NOT NULL, "key" TEXT NOT NULL, reason TEXT,
    pid INTEGER NOT NULL
);
CREATE TABLE ranks (pid INTEGER PRIMARY KEY, rank INTEGER NOT NULL);
CREATE TABLE range_names (id INTEGER PRIMARY KEY, name TEXT NOT NULL, count INTEGER NOT NULL);
CREATE TABLE range_chunks (id INTEGER PRIMARY KEY, count INTEGER NOT NULL, data BLOB NOT NULL);
"""

ADDED_IN_3 = """
ALTER TABLE session ADD COLUMN gaps TEXT NOT NULL DEFAULT '[]';
ALTER TABLE session ADD COLUMN start_up TEXT;
ALTER TABLE session ADD COLUMN kind TEXT NOT NULL DEFAULT 'run';
ALTER TABLE session ADD COLUMN output_read INTEGER;
CREATE TABLE overlaps (
    variant_id INTEGER PRIMARY KEY, calls INTEGER NOT NULL, span_ns INTEGER NOT NULL, counted_ns INTEGER NOT NULL
);
"""
TABLES = _FORMAT_1 + ADDED_IN_2 + ADDED_IN_3

_HEADER = struct.Struct(">16sH10xI28xi4xi")


def check_header(path: Path) -> None:
    """Reads the bytes itself, so that SQLite never touches a file that is not ours."""
    try:
        if not path.is_file():
            raise MageError(f"There is no file {path}. `mage-tui list` shows the sessions.")
        with path.open("rb") as file:
            header, size = file.read(_HEADER.size), file.seek(0, 2)
    except OSError as error:
        raise MageError(f"Cannot read {path}: {error.strerror}.") from error
    magic, page_size, pages, version, application = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
    if magic != b"SQLite format 3\0" or application != APPLICATION_ID:
        raise MageError(f"{path} is not a mage-tui session. Record one with `mage-tui run`.")
    if version > FORMAT_VERSION:
        raise MageError(f"{path} has format {version}, from a newer mage-tui. Upgrade to open it.")
    if size < pages * (65536 if page_size == 1 else page_size):
        raise MageError(f"{path} is cut off. Copy it again.")


def format_of(path: Path) -> int:
    with closing(connect_read_only(path)) as connection:
        return version_of(connection)


def version_of(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def quoted(name: str) -> str:
    """A table's or column's name, for SQL."""
    return '"' + name.replace('"', '""') + '"'


def has_table(connection: sqlite3.Connection, table: str) -> bool:
    return bool(connection.execute(f"PRAGMA table_info({table})").fetchall())


def connect_read_only(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, check_same_thread=False)
    connection.row_factory = sqlite3.Row
    connection.execute("PRAGMA trusted_schema = OFF")
    return connection
