"""The work of one variant, and how near that comes to the GPU's limits."""

from mage_tui import text
from mage_tui.records import Cost
from mage_tui.report.columns import COLUMNS
from mage_tui.snapshot import Detail, Prediction, Row, VariantDetail
from mage_tui.snapshot.estimate_marks import flops_per_byte, marked, marked_intensity
from mage_tui.ui.draw.charts import gauge
from mage_tui.ui.draw.spans import Line, blank, joined
from mage_tui.ui.session.kernel_cells import short_roof_share
from mage_tui.ui.widgets.canvas import Entry, TextPane, entry_lines, facts


def _prose(words: str | None, style: str = "muted") -> Line:
    return [(text.printable(words), style)] if words else []


def _roof_entries(row: Row, prediction: Prediction | None) -> list[Entry]:
    cost = row.cost
    best: Line = []
    if row.best_ns is not None:
        best = [(COLUMNS["best"].cell(row), "bold" if prediction else ""), (" per call", "muted")]
        best += [(f" at the {text.printable(row.roof or '')} peak", "muted")]
    bound: Line = [(f"{row.bound} bound", "")] if row.bound else []
    if prediction:
        gpu_label: Line = [(f"on {text.printable(prediction.card)}", "warning")]
        return [("prediction", joined([best or [("unknown", "")], bound, gpu_label])), ("", _prose(row.roof_note))]
    entries: list[Entry] = []
    if row.roof_share is not None:
        share: Line = [(f"{short_roof_share(row)} ", "bold"), *gauge(row.roof_share, 20)]
        entries.append(("% of peak", joined([share, bound], blank(2))))
    else:
        entries.append(("% of peak", joined([[("unknown", "")], bound])))
    if best and row.calls:
        best += [(f"; it takes {text.duration(row.total_ns / row.calls)}", "muted")]
    entries.append(("best", best))
    if row.win_back_ns is not None:
        entries.append(
            ("saving", [(COLUMNS["winback"].cell(row), "bold"), (f" of {text.duration(row.total_ns)}", "muted")])
        )
    rates = (text.byte_rate(row.bytes_per_s), text.flop_rate(row.flops_per_s))
    entries.append(("achieved", joined([(marked(rate, cost), "")] for rate in rates if rate != text.UNKNOWN)))
    return [*entries, ("", _prose(row.roof_note) if row.roof_note != cost.note else [])]


def _work_entries(cost: Cost) -> list[Entry]:
    if cost.flops is None and cost.bytes is None:
        return [("work", [("unknown", ""), *_prose(cost.note and f": {cost.note}")])]
    work: Line = [(marked(text.flops(cost.flops), cost), "")]
    by_type = sorted(cost.flops_by_type, key=lambda pair: -pair[1])
    if [count for _, count in by_type] == [cost.flops]:
        work = [*_prose(f"{by_type.pop()[0]} "), *work]
    if cost.matmul_flops and cost.flops:
        work += [(f" · {text.percent(cost.matmul_flops / cost.flops, 0)} in matmuls", "muted")]
    meaning = " through DRAM" if cost.source == "counters" else " distinct"
    traffic: Line = [(marked(text.size(cost.bytes), cost), ""), (meaning, "muted")]
    if cost.requested_bytes is not None:
        traffic += [(" · ", "muted"), (marked(text.size(cost.requested_bytes), cost), ""), (" requested", "muted")]
    entries: list[Entry] = [
        ("work", work),
        ("", facts(*((text.printable(label), marked(text.flops(count), cost)) for label, count in by_type))),
        ("bytes", traffic),
        ("intensity", [(marked_intensity(cost), "")] if flops_per_byte(cost) else []),
    ]
    if strided := cost.strided:
        used = f" uses {text.percent(strided.used_share, 0)} of each sector, at a stride of"
        words = f"{used} {text.count(strided.stride_bytes)} B ({text.size(strided.requested_bytes)} requested)"
        entries.append(("strided", [*_prose(strided.argument, "warning bold"), (words, "warning")]))
    return [*entries, ("source", joined([[(text.cost_source(cost), "")], _prose(cost.note)], (": ", "muted")))]


class CostPane(TextPane):
    def __init__(self) -> None:
        super().__init__("cost")
        self._shown: VariantDetail | None = None
        self._prediction: Prediction | None = None
        self._note_on_all: str | None = None

    def update(self, detail: Detail | None, variant: VariantDetail | None, prediction: Prediction | None) -> None:
        self._shown, self._prediction = variant, prediction
        self._note_on_all = detail.row.roof_note if detail else None
        self.redraw()

    def heading(self) -> Line:
        return _prose(self._shown.row.label) if self._shown else []

    def text_lines(self, width: int) -> list[Line]:
        if self._shown is None:
            return []
        row = self._shown.row
        entries = [*_roof_entries(row, self._prediction), *_work_entries(row.cost)]
        if self._note_on_all != row.roof_note:
            entries.append(("overall", _prose(self._note_on_all)))
        return entry_lines(entries, width)
