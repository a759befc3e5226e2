"""A connection that outlasts a full disk."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

_DISK_ERRORS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


class PatientConnection(sqlite3.Connection):
    """Once patient, it keeps the statements of a transaction that the disk refused, to be tried again.

    The writer's totals in memory have moved on by then, so the file must get that transaction before any other.
    """

    refusal: str | None = None
    """Why the last transaction is not saved. No other may begin until `try_again` has cleared it."""
    _statements: list[tuple[str, list[Any]]] | None = None
    _is_patient = False

    def be_patient(self) -> None:
        # So only COMMIT writes to the disk.
        super().execute("PRAGMA cache_spill = OFF")
        super().execute("PRAGMA temp_store = MEMORY")
        self._is_patient = True

    def execute(self, sql: str, parameters: Any = (), /) -> sqlite3.Cursor:
        if self._is_patient and sql == "BEGIN":
            assert self.refusal is None
            self._statements = []
        elif self._statements is not None and sql == "COMMIT":
            self._commit()
            return self.cursor()
        elif self._statements is not None and self.in_transaction and not sql.upper().startswith(("SELECT", "PRAGMA")):
            self._statements.append((sql, [parameters]))
        return super().execute(sql, parameters)

    def executemany(self, sql: str, rows: Iterable[Any], /) -> sqlite3.Cursor:
        rows = list(rows)
        if self._statements is not None and self.in_transaction:
            self._statements.append((sql, rows))
        return super().executemany(sql, rows)

    def try_again(self) -> bool:
        """Returns whether all is saved."""
        if self.refusal is not None and self._statements is not None:
            # A log that has been moved into the file is written over, which takes no new space.
            with suppress(sqlite3.OperationalError):
                super().execute("PRAGMA wal_checkpoint(PASSIVE)")
            super().execute("BEGIN")
            for sql, rows in self._statements:
                for row in rows:
                    super().execute(sql, row)
            self._commit()
        return self.refusal is None

    def _commit(self) -> None:
        try:
            super().execute("COMMIT")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF not in _DISK_ERRORS:
                raise
            self.rollback()
            self.refusal = str(error)
        else:
            self.refusal = self._statements = None
