"""The one row of the table `session`. Reading it is cheap, and needs no NumPy."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from mage_tui.records import SessionInfo, StartUp, Unfinished
from mage_tui.store.format.database import Row
from mage_tui.store.format.record_rows import from_row, to_row

DELIVERY_DELAY_NS = 500_000_000
"""A live run's latest moments are left out of shares and trends, since their records are still on their way."""


@dataclass(frozen=True, slots=True)
class Header:
    """A session's SessionInfo, with what only the store needs to know of it."""

    info: SessionInfo
    revision: int = 0
    """Rises with each commit."""
    first_launch_ns: int | None = None
    last_end_ns: int | None = None
    launches_cut_ns: int | None = None
    """The cap has dropped single launches up to this moment. The totals still count them."""
    begins_late: bool = False
    ends_early: bool = False
    """Of a saved window: whether its run had launches before it, and after it."""
    start_up: StartUp | None = None
    """Stored just before the cap drops the launches in which it is found."""
    unfinished: tuple[Unfinished, ...] = ()
    gpu_note: str | None = None
    host: str | None = None
    """What was made of a folder has the hosts of all its sessions, with spaces between."""
    member_paths: tuple[str, ...] = ()
    """It also has the paths in their provenance, so that an export can hide them wherever they recur."""
    live_folder: str | None = None
    heartbeat_at: float = 0.0
    settled_ns: int = 0
    """All that the program had sent by then is in the session."""
    arrived_ns: int = 0
    """All that was launched before then has run, and is in the session."""

    @property
    def is_live(self) -> bool:
        return self.info.status == "running"

    @property
    def first_stored_ns(self) -> int:
        """The moment from which single launches are stored."""
        return self.launches_cut_ns or self.first_launch_ns or 0

    @property
    def counted_until_ns(self) -> int:
        last_end_ns = self.last_end_ns or 0
        return max(last_end_ns, self.info.elapsed_ns - DELIVERY_DELAY_NS) if self.is_live else last_end_ns


def header_of(row: Mapping[str, Any]) -> Header:
    known = {name: value for name, value in row.items() if value is not None}
    return from_row(known | {"info": from_row(known, SessionInfo)}, Header)


def header_row(header: Header) -> Row:
    return to_row(header.info) | to_row({each.name: getattr(header, each.name) for each in fields(Header)[1:]})
