"""A comparison as Markdown, for a pull request."""

from collections.abc import Sequence

from mage_tui.report.diff import diff_words as words
from mage_tui.report.escaping import html_text, markdown_block, markdown_code, markdown_table, markdown_text
from mage_tui.report.text_table import clip
from mage_tui.snapshot.comparison import Comparison, Gate, KernelChange

MOST_ROWS = 25
MOST_CHANGES = 6
MOST_PATCHES, MOST_PATCH_LINES = 5, 60
MOST_CHARACTERS = 160
"""Of a name, a change or a line of source. With the other limits, it keeps within GitHub's 65,536 for a comment."""


def render_diff_markdown(comparison: Comparison, gate: Gate | None = None) -> str:
    obstacle = None if gate and comparison.total else comparison.obstacle
    opening = (words.second_line(comparison), gate and words.gate_words(gate), obstacle)
    blocks = [f"### {markdown_text(words.headline(comparison))}", *(markdown_text(each) for each in opening if each)]
    sides = (("Old", comparison.old), ("New", comparison.new))
    blocks.append("\n".join(f"- {label}: {' · '.join(map(_code, words.side_facts(side)))}" for label, side in sides))
    blocks += (f"> **Warning:** {markdown_text(each.message)}" for each in comparison.warnings)
    kernels, rest = words.split(comparison, MOST_ROWS)
    if kernels:
        blocks.append(_table(kernels, comparison))
    if closing := [*rest, *words.remarks(comparison)]:
        blocks.append(" ".join(map(markdown_text, closing)))
    blocks += map(_patch, [each for each in kernels if each.source][:MOST_PATCHES])
    return "\n\n".join(blocks)


def _code(text: str) -> str:
    return markdown_code(clip(text, MOST_CHARACTERS))


def _table(kernels: Sequence[KernelChange], comparison: Comparison) -> str:
    titles = ["Verdict", "Effect", "Per step" if comparison.basis == "step" else "Time", "Change", "Per call"]
    is_ranked = kernels[0].verdict != "unranked"
    rows = [["Kernel", *(titles if is_ranked else ["Calls"]), "What changed"]]
    rows.append([":--", *([":--", "--:", "--:", "--:", "--:"] if is_ranked else ["--:"]), ":--"])
    for kernel in kernels:
        cells, changes = words.cells_of(kernel), words.what_changed(kernel)
        change = f"{cells.change} {cells.noise}" if cells.noise != "-" else cells.change
        times = [words.from_to(cells.old, cells.new), change, words.from_to(cells.old_call, cells.new_call)]
        figures = [cells.verdict, cells.effect, *times] if is_ranked else [cells.calls]
        listed = [markdown_text(clip(each, MOST_CHARACTERS)) for each in changes[:MOST_CHANGES]]
        more = [f"{len(changes) - MOST_CHANGES} more"] if len(changes) > MOST_CHANGES else []
        rows.append([_code(kernel.name), *figures, "; ".join([*listed, *more])])
    return markdown_table(rows)


def _patch(kernel: KernelChange) -> str:
    lines = [clip(line, MOST_CHARACTERS) for line in words.patch_lines(kernel.source)]
    if len(lines) > MOST_PATCH_LINES:
        lines[MOST_PATCH_LINES:] = [f"@@ {len(lines) - MOST_PATCH_LINES} more lines @@"]
    patch = markdown_block("\n".join(lines), "diff")
    summary = f"<summary>Source of <code>{html_text(clip(kernel.name, MOST_CHARACTERS))}</code></summary>"
    return f"<details>{summary}\n\n{patch}\n\n</details>"
