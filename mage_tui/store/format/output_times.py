"""When the program's output was printed, to within one commit of the recorder."""

import sqlite3

_TRIGGER = """
CREATE TEMP TRIGGER time_output AFTER UPDATE OF elapsed_ns ON main.session BEGIN
    INSERT OR IGNORE INTO output_times
        SELECT start + length(data), new.elapsed_ns FROM output ORDER BY start DESC LIMIT 1;
    DELETE FROM output_times WHERE length <= (SELECT min(start) FROM output);
END
"""


def time_output(connection: sqlite3.Connection) -> None:
    """From now on each commit on this connection notes how long the output has become."""
    # Setting this later would drop the trigger.
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.execute(_TRIGGER)


def output_times(connection: sqlite3.Connection) -> list[tuple[int, int]]:
    """Moments in order, each with the length of the output by then."""
    rows = connection.execute("SELECT time_ns, length FROM output_times ORDER BY time_ns, length")
    return [(int(time_ns), int(length)) for time_ns, length in rows]
