"""An icicle chart: each node is a box as wide as its time, under its parent."""

from collections.abc import Sequence
from typing import NamedTuple

from mage_tui.snapshot.step import TreeNode
from mage_tui.ui.draw.charts import apportion

Path = tuple[TreeNode, ...]
"""A node, after its ancestors from the root down."""
_LEAST_FAMILY_SHARE = 0.25


class Block(NamedTuple):
    start: int
    width: int
    path: Path


def icicle_root(chosen: Path, rows: int) -> Path:
    """Returns the highest ancestor under which the chosen node's level is in view, and wide enough to read."""
    parent = chosen[:-1] or chosen
    first = max(1, len(chosen) - rows + 1 + (rows > 2 and bool(chosen[-1].children)))
    roots = (chosen[:length] for length in range(first, len(parent)))
    return next((each for each in roots if parent[-1].total_ns >= _LEAST_FAMILY_SHARE * each[-1].total_ns), parent)


def icicle(root: Path, width: int, rows: int) -> list[list[Block]]:
    """Returns the blocks of each level, from the root down. A node narrower than a cell is left out."""
    levels = [[Block(0, width, root)]]
    while len(levels) < rows and (below := [child for block in levels[-1] for child in _children(block)]):
        levels.append(below)
    return levels


def _children(parent: Block) -> Sequence[Block]:
    node, start, blocks = parent.path[-1], parent.start, []
    # Most time first, so no more of them than cells can show.
    children = node.children[: parent.width]
    times = [child.total_ns for child in children]
    widths = apportion([*times, max(0, node.total_ns - sum(times))], parent.width)
    for child, width in zip(children, widths, strict=False):
        if width:
            blocks.append(Block(start, width, (*parent.path, child)))
            start += width
    return blocks
