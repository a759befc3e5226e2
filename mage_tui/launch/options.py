"""What `run` is asked to record besides the kernels."""

from dataclasses import dataclass

from mage_tui.errors import MageError


@dataclass(frozen=True)
class Options:
    ops: bool = False
    """Survey every step."""
    survey: bool = True
    memory: bool = False
    """Record the lines that hold memory, even if it neither grows nor runs out."""
    items_per_step: int | None = None
    budget: float | None = None
    """Sample, with about this overhead, from 0 to 1."""

    def __post_init__(self) -> None:
        if self.ops and not self.survey:
            raise MageError("--ops surveys every step, and --no-survey none.", "Choose one.")
        if self.ops and self.budget is not None:
            raise MageError("--ops surveys every step, and sampling records only some.", "Choose one.")
