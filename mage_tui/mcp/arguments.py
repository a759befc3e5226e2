"""The arguments that several tools share."""

import os
from typing import Annotated

from msgspec import Meta, Struct, field

from mage_tui.errors import MageError
from mage_tui.snapshot import Query
from mage_tui.system.folders import sessions_folder

LATEST_S = 4e9
OPEN_END_NS = 1 << 62

Word = Annotated[str, Meta(min_length=1)]
Seconds = Annotated[float, Meta(gt=0, le=LATEST_S)]
Moment = Annotated[float, Meta(ge=0, le=LATEST_S)]
SessionName = Annotated[
    Word, Meta(description="An id, a name, `last`, or the path of a session or of a torch.profiler, nsys or ncu file.")
]
Offset = Annotated[int, Meta(ge=0, description="The `next_offset` of the previous page.")]
Limit = Annotated[int, Meta(ge=1, le=1000, description="Items on the page. Default: what fits a small answer.")]
Python = Annotated[Word, Meta(description="The interpreter with the project's libraries. Default: the first on PATH.")]
Variables = Annotated[dict[str, str], Meta(description="Environment variables to add.")]
Step = Annotated[Word, Meta(description="The name of the ranges that are the steps. Default: detected automatically.")]


class Arguments(Struct, kw_only=True, forbid_unknown_fields=True):
    folder: Annotated[Word, Meta(description="The working directory. Default: the server's.")] | None = None

    def enter(self) -> None:
        """Changes the whole process, which serves only this call."""
        try:
            os.chdir(os.path.expanduser(self.folder or "."))
        except OSError as error:
            raise MageError(f"Cannot work in the folder {self.folder}: {error.strerror}.") from error
        os.environ["PWD"] = os.getcwd()


class Paged(Arguments, kw_only=True):
    offset: Offset = 0
    limit: Limit | None = None


class Running(Arguments, kw_only=True):
    python: Python | None = None
    env: Variables = field(default_factory=dict)

    def enter(self) -> None:
        super().enter()
        history_before = sessions_folder()
        for name, value in self.env.items():
            if not name or "=" in name:
                raise MageError(f"{name!r} cannot be the name of an environment variable.")
            os.environ[name] = value
        if sessions_folder() != history_before:
            raise MageError("`env` would move the history, where later calls would not find the result.")


class Timed(Paged, kw_only=True):
    from_s: Annotated[Moment, Meta(description="Count from this second of the session.")] | None = None
    to_s: Moment | None = None

    @property
    def window_ns(self) -> tuple[int, int] | None:
        if self.from_s is None and self.to_s is None:
            return None
        window = round((self.from_s or 0) * 1e9), OPEN_END_NS if self.to_s is None else round(self.to_s * 1e9)
        if window[0] >= window[1]:
            raise MageError("to_s must be later than from_s.")
        return window


class Windowed(Timed, kw_only=True):
    range: Annotated[Word, Meta(description="Count only NVTX or record_function ranges of this name.")] | None = None

    @property
    def query(self) -> Query:
        return Query(window_ns=self.window_ns, range=self.range)
