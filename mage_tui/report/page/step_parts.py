"""The page's bar of a step, and its tables of phases, idle time and memory."""

from mage_tui import text
from mage_tui.report import step_facts
from mage_tui.report.page.markup import Markup, joined, plain_table, prose, tag
from mage_tui.snapshot import Analysis, Steps, memory_words, step_words
from mage_tui.snapshot.memory import Memory

_LEAST_LABELLED_SHARE = 0.11
_PLOT_WIDTH, _PLOT_HEIGHT = 240, 50


def step_bar(steps: Steps | None) -> Markup | None:
    if steps is None or not (parts := step_words.step_parts(steps)):
        return None
    shapes, keys, start = [], [], 0.0
    for part in parts:
        style, words = f"part {part.name.split()[-1]}", f"{part.name} {part.share_text}"
        place = {"x": f"{start:.2%}", "width": f"{part.share:.2%}", "height": "100%"}
        shapes.append(tag("rect", tag("title", f"{words}, {part.time_text}"), class_=style, **place))
        if part.share >= _LEAST_LABELLED_SHARE:
            shapes.append(tag("text", words, x=f"{start + part.share / 2:.2%}", y="50%"))
        keys.append(tag("span", f"{part.name} {part.time_text}", class_=f"key {style}"))
        start += part.share
    caption = f"The mean step, {text.duration(steps.mean_ns)}"
    return tag(
        "figure", tag("svg", shapes, role="img", aria_label=caption), tag("figcaption", caption, keys), class_="step"
    )


def listed_table(listed: step_facts.Listed | None) -> Markup | None:
    return listed and plain_table(listed.titles, listed.rows, listed.word_columns)


def idle_time(analysis: Analysis) -> Markup | None:
    table = listed_table(step_facts.idle_listed(analysis))
    return table and joined(tag("p", f"{step_facts.idle_title(analysis)}."), table)


def memory_use(memory: Memory | None) -> Markup | None:
    if memory is None:
        return None
    warnings = [tag("li", prose(each)) for each in memory_words.warnings(memory)]
    return joined(
        tag("p", memory_words.peak_sentence(memory)),
        tag("ul", warnings, class_="notes") if warnings else None,
        _plot(memory) if len(memory.samples) > 1 else None,
        listed_table(step_facts.holders_listed(memory)),
    )


def _plot(memory: Memory) -> Markup:
    """Draws what was allocated at each sample as an area, and what was reserved as a line."""
    first, last = memory.samples[0], memory.samples[-1]
    span_ns, top = last.start_ns - first.start_ns or 1, memory.peak_reserved_bytes or 1

    def corners(field: str) -> str:
        return " ".join(
            f"{(each.start_ns - first.start_ns) / span_ns * _PLOT_WIDTH:.1f},"
            f"{_PLOT_HEIGHT - getattr(each, field) / top * (_PLOT_HEIGHT - 2):.1f}"
            for each in memory.samples
        )

    area = f"0,{_PLOT_HEIGHT} {corners('allocated_bytes')} {_PLOT_WIDTH},{_PLOT_HEIGHT}"
    when = "at the ends of steps" if first.step is not None else "over the run"
    caption = f"Allocated (area) and reserved (line) {when}, from 0 to {text.capacity(top)}"
    shapes = tag("polygon", points=area), tag("polyline", points=corners("reserved_bytes"))
    box = f"0 0 {_PLOT_WIDTH} {_PLOT_HEIGHT}"
    svg = tag("svg", shapes, viewBox=box, preserveAspectRatio="none", role="img", aria_label=caption)
    return tag("figure", svg, tag("figcaption", caption), class_="durations")
