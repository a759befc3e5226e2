"""Claims the file of a new session, so that nothing is overwritten and a mistake shows before any work."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Self

from mage_tui.errors import MageError
from mage_tui.store.history import history
from mage_tui.store.write.publishing import publish
from mage_tui.system.atomic_files import replacing


class Destination:
    """Claims its file at once, and gives it up if nothing is saved."""

    def __init__(self, output: Path | None = None, *, force: bool = False, name: str | None = None) -> None:
        history.check_name(name)
        self.id, self.name = history.new_id(), name
        self.path = history.claim(self.id, output, force=force)
        self._is_saved = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not self._is_saved:
            history.give_up(self.id, self.path)

    def save(self, session: sqlite3.Connection | Path) -> None:
        """Copies a temporary database, or a writer's file."""
        try:
            if isinstance(session, Path):
                publish(session, self.path)
            else:
                with replacing(self.path) as draft, closing(sqlite3.connect(draft)) as file:
                    session.backup(file)
        except (OSError, sqlite3.Error) as error:
            raise MageError(f"Cannot write {self.path}: {getattr(error, 'strerror', None) or error}.") from error
        self._is_saved = True
