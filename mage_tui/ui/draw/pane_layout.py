"""Where each pane goes, for any size of terminal. A pane that is not named has no room."""

from collections.abc import Sequence
from typing import NamedTuple


class Box(NamedTuple):
    x: int
    y: int
    width: int
    height: int

    def above(self, height: int) -> tuple["Box", "Box"]:
        """This box in two, the upper one of the given height."""
        height = max(0, min(height, self.height))
        return self._replace(height=height), self._replace(y=self.y + height, height=self.height - height)

    def beside(self, width: int) -> tuple["Box", "Box"]:
        """This box in two, the left one of the given width."""
        return self._replace(width=width), self._replace(x=self.x + width, width=self.width - width)


def _latest(visited: Sequence[str], *rivals: str) -> str:
    """Of the panes that share a place, the one that was visited last, or else the first."""
    return next((pane for pane in visited if pane in rivals), rivals[0])


def overview_layout(
    area: Box, visited: Sequence[str], gpu_count: int, empty: Sequence[str] = (), step_bar_height: int = 0
) -> dict[str, Box]:
    """`visited` names the panes that the user went to, latest first. A small screen has the first under the table.

    A pane that is `empty` gets no more height than its explanation needs. The step's bar, which comes in the middle
    of a run, makes the panes lower but does not change which of them show.
    """
    width, height = area.width, area.height
    gpu_list = min(gpu_count, 4) if gpu_count > 1 else 0
    plot = _latest(visited, "roofline", "steps", "ranks", "idle")
    if width >= 230 and height + step_bar_height >= 36:
        left, right = area.beside(width - max(66, width * 37 // 100))
        kernels, rest = left.above(height * 48 // 100)
        findings, output = rest.above(rest.height - max(7, height // 5))
        gpu, below = right.above(min(height // 2, 21 + gpu_count) if gpu_count else 7)
        plot = _latest(visited, "roofline", plot, "memory")
        return {"kernels": kernels, "gpu": gpu, plot: below, "findings": findings, "output": output}
    if width >= 120 and height + step_bar_height >= 32:
        middle, bottom = max(min(13, height - 19), height * 36 // 100), (9 if height < 50 else 11) + gpu_list
        kernels, rest = area.above(height - middle - bottom)
        upper, below = rest.above(middle)
        findings, right = upper.beside(width // 2)
        gpu, output = below.beside(max(76, width // 2) if gpu_count else width // 3)
        return {"kernels": kernels, "findings": findings, plot: right, "gpu": gpu, "output": output}
    if height < 14:
        return {"kernels": area}
    visited = [pane for pane in visited if pane not in ("tree", "idle", "memory")]
    tall = {
        "roofline": height * 2 // 3,
        "findings": max(height * 3 // 5, min(13, height - 7)),
        "steps": height * 3 // 5,
    }
    lower_height = 8 if visited[0] in empty else tall.get(visited[0], max(9, height * 2 // 5))
    if visited[0] == "gpu":
        lower_height = min(lower_height + gpu_list, max(9, height // 2))
    kernels, rest = area.above(height - lower_height)
    return {"kernels": kernels, visited[0]: rest}


def detail_layout(area: Box, visited: Sequence[str], variants: int, has_source: bool) -> dict[str, Box]:
    width, height = area.width, area.height
    if height < 14:
        return {"durations": area}
    # The source stays beside the code until the user goes to a third pane.
    if next((pane for pane in visited if pane != "source"), None) == "code":
        if not has_source:
            return {"code": area}
        source, code = area.beside(width * 45 // 100) if width >= 120 else area.above(height * 2 // 5)
        return {"source": source, "code": code}
    if width >= 130 and height >= 28:
        left, right = area.beside(width // 2)
        durations, rest = left.above(max(10, height * 3 // 10))
        cost, below = right.above(min(15, height // 2))
        last = _latest(visited, "source", "tuning")
        if not has_source:
            launch, strip = below.above(below.height - (3 if last == "source" else 6))
            return {"durations": durations, "variants": rest, "cost": cost, "launch": launch, last: strip}
        listed, launch = rest.above(min(variants + 3, rest.height * 2 // 5))
        return {"durations": durations, "variants": listed, "launch": launch, "cost": cost, last: below}
    durations, rest = area.above(max(7, height // 4))
    last = visited[0] if visited else "launch"
    if last in ("source", "tuning", "cost") or (variants < 2 and last != "variants"):
        return {"durations": durations, last: rest}
    listed, launch = rest.above(min(variants + 3, rest.height * 2 // 5))
    return {"durations": durations, "variants": listed, "launch": launch}


def timeline_layout(area: Box, lines_wanted: int) -> dict[str, Box]:
    """The timeline takes what it needs, and the table the rest if that is of any use."""
    if area.height - lines_wanted < 6:
        return {"timeline": area}
    timeline, kernels = area.above(lines_wanted)
    return {"timeline": timeline, "kernels": kernels}
