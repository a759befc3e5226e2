"""Builds the tree of a session's GPU time: by phase, layer, op or line, down to the kernels."""

from collections.abc import Iterable
from dataclasses import replace

from mage_tui.analysis.aggregate.grouping import row_key
from mage_tui.analysis.aggregate.op_groups import Level, path_of
from mage_tui.analysis.aggregate.portions import Portion, Work
from mage_tui.snapshot import OpGrouping
from mage_tui.snapshot.step import TreeNode

_KEY_SEPARATOR = "\x1f"


class _Branch:
    def __init__(self, level: Level | None) -> None:
        self.level = level
        self.full_names: set[str] = set()
        self.branches: dict[str, _Branch] = {}
        self.kernels: dict[int, tuple[str, Work]] = {}

    def descend(self, path: Iterable[Level]) -> "_Branch":
        branch = self
        for level in path:
            key = f"{level.what} {level.full_name if level.what == 'line' else level.name}"
            branch = branch.branches.get(key) or branch.branches.setdefault(key, _Branch(level))
            branch.full_names.add(level.full_name)
        return branch

    def finish(self, key: str) -> tuple[TreeNode, Work]:
        below = [branch.finish(f"{key}{_KEY_SEPARATOR}{own}") for own, branch in self.branches.items()]
        below += [(_leaf(key, kernel_id, name, work), work) for kernel_id, (name, work) in self.kernels.items()]
        whole = Work()
        for _, work in below:
            whole.merge(work)
        return TreeNode(
            key=key,
            name=self.level.name if self.level else "all",
            what=self.level.what if self.level else "root",
            total_ns=whole.total_ns,
            calls=whole.whole_calls,
            cost=whole.cost(),
            repeats=len(self.full_names) or 1,
            is_extended=whole.is_extended,
            children=tuple(sorted((node for node, _ in below), key=lambda node: (-node.total_ns, node.key))),
        ), whole


def tree_of(portions: Iterable[Portion], by: OpGrouping, *, is_sampled: bool = False) -> TreeNode:
    """Each node's time is exactly the sum of its children's. Tuning trials are left out."""
    root, of_op = _Branch(None), dict[int, _Branch]()
    for portion in portions:
        if portion.calls or portion.total_ns:
            if (branch := of_op.get(id(portion.op))) is None:
                branch = of_op[id(portion.op)] = root.descend(path_of(portion.op, by))
            if portion.kernel_id not in branch.kernels:
                branch.kernels[portion.kernel_id] = portion.kernel.name, Work()
            branch.kernels[portion.kernel_id][1].add(portion)
    tree = root.finish(by)[0]
    return _as_sampled(tree) if is_sampled else tree


def _as_sampled(node: TreeNode) -> TreeNode:
    return replace(node, is_sampled=True, children=tuple(map(_as_sampled, node.children)))


def _leaf(above: str, kernel_id: int, name: str, work: Work) -> TreeNode:
    own = row_key(kernel_id)
    sums = work.total_ns, work.whole_calls, work.cost(is_kernel=True)
    return TreeNode(f"{above}{_KEY_SEPARATOR}{own}", name, "kernel", *sums, is_extended=work.is_extended, row_key=own)
