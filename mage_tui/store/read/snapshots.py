"""Builds the snapshot that answers a query: from the exact totals where it can, else from single launches."""

import sqlite3
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from mage_tui.analysis.aggregate.live_rows import Layout, LiveTable
from mage_tui.analysis.aggregate.rows import Member, Table
from mage_tui.analysis.aggregate.tally import Tally, tally
from mage_tui.analysis.aggregate.totals import TREND_SLICES, Totals, summarize, trend_step_ns
from mage_tui.devices.peaks import prediction_for
from mage_tui.records import Kernel, SessionInfo, Variant
from mage_tui.snapshot import Gpu, Grouping, Query, Snapshot
from mage_tui.store.format.gaps import gap_notes
from mage_tui.store.format.process_totals import own_cards
from mage_tui.store.format.record_rows import unfinished_of
from mage_tui.store.read.busy import (
    StartUp,
    StartUps,
    busy_ns_by_device,
    devices_by_variant,
    hide_busy_time,
    share_of,
    steady_of,
)
from mage_tui.store.read.cards import Samples, read_gpus
from mage_tui.store.read.choosing import Chooser, counted_until_ns


class Snapshots:
    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser
        self._samples: Samples = {}
        self._start_ups = StartUps()
        self._layouts: dict[Grouping, Layout] = {}

    def build(
        self,
        connection: sqlite3.Connection,
        row: sqlite3.Row,
        session: SessionInfo,
        query: Query,
        more_notes: Sequence[str],
        busy_so_far: Mapping[int, int] | None = None,
    ) -> tuple[Snapshot, Table]:
        """`busy_so_far` is a replay's, by device."""
        busy_ns = dict(map(tuple, connection.execute("SELECT id, busy_ns FROM devices WHERE busy_ns IS NOT NULL")))
        notes = [str(note) for (note,) in connection.execute("SELECT text FROM notes ORDER BY id")]
        notes += more_notes
        first_ns, now_ns = row["first_launch_ns"] or 0, counted_until_ns(row, session)
        window_ns, is_live = None, session.status == "running"
        totals: Mapping[int, Totals]
        selection = self._chooser.select(connection, row, session, query)
        cards = set() if query.pid is None else own_cards(connection, query.pid)
        is_from_totals = query == Query(query.group, pid=query.pid if cards else None, step=query.step, gpu=query.gpu)
        if is_from_totals:
            end_ns = now_ns if is_live or cards else max(now_ns, session.elapsed_ns)
            totals, span_ns = self._totals_on(cards) if cards else self._chooser.contents.totals, end_ns - first_ns
            step_ns = max(trend_step_ns(span_ns), self._chooser.contents.trend_step_ns)
            counted_ns = span_ns - (dict(row).get("left_out_ns") or 0)
            busy_ns = busy_ns if busy_so_far is None else {device: busy_so_far[device] for device in busy_ns}
        else:
            launches = self._chooser.launches(connection, selection)
            notes += self._chooser.notes(row, session, query, selection)
            starts, ends = selection.spans(launches, row["launches_cut_ns"] or first_ns, now_ns)
            start_ns, end_ns = (int(starts[0]), int(ends[-1])) if len(starts) else (now_ns, now_ns)
            span_ns, counted_ns = end_ns - start_ns, int((ends - starts).sum())
            step_ns = span_ns // TREND_SLICES + 1
            totals = (tally if is_live else summarize)(launches, start_ns, step_ns)
            by_variant = devices_by_variant(self._chooser.contents.variants)
            busy_ns = busy_ns_by_device(launches, by_variant, busy_ns, start_ns, end_ns)
            # A saved set of ranges knows how much time it left out, but not where.
            counted_ns = 0 if dict(row).get("left_out_ns") else counted_ns
            window_ns = (start_ns, end_ns) if query.window_ns or query.range is not None else None

        gpus = read_gpus(connection, window_ns, latest=is_live and window_ns is None, known=self._samples)
        if query.pid is not None and (
            own := {self._chooser.contents.variants[key][2].device for key in totals} - {None}
        ):
            gpus = tuple(gpu for gpu in gpus if gpu.device.id in own)
            busy_ns = {device: busy_ns[device] for device in busy_ns if device in own}
        trend = step_ns, min(TREND_SLICES, span_ns // step_ns + 1)
        layout = self._layouts.setdefault(query.group, Layout(query.group)) if is_live else None
        table = make_table(self._chooser.contents.variants, totals, query.group, trend, gpus, query.gpu, layout)
        gaps = tuple(selection.gaps(session))
        notes = [*gap_notes(gaps), *notes]
        if row["has_gaps"] or hide_busy_time(gaps, session, busy_ns):
            busy_ns = {}
        busy_share, steady = share_of(busy_ns, counted_ns), None
        is_whole_run = query == Query(query.group, pid=query.pid, step=query.step, gpu=query.gpu)
        if busy_share is not None and is_whole_run and session.parent is None:
            if row["launches_cut_ns"] is None:
                variants = self._chooser.contents.variants
                start_up = self._start_ups.find(connection, session, variants, (first_ns, now_ns), query.pid)
                steady = steady_of(start_up, busy_ns, now_ns, busy_share)
            elif (stored := dict(row).get("start_up")) and is_from_totals and busy_so_far is None:
                steady = steady_of(msgspec.json.decode(stored, type=StartUp), busy_ns, now_ns, busy_share)
        gpu_note, prediction = (
            row["gpu_note"] and str(row["gpu_note"]),
            prediction_for(query.gpu) if query.gpu else None,
        )
        snapshot = Snapshot(session, query, table.rows(), busy_share, gpus, gpu_note, tuple(notes), prediction)
        return replace(snapshot, unfinished=unfinished_of(row, query.pid), steady=steady, gaps=gaps), table

    def _totals_on(self, cards: set[int]) -> Tally:
        whole, variants = self._chooser.contents.totals, self._chooser.contents.variants
        own = np.array([variants[key][2].device in cards for key in whole.ids.tolist()], bool)
        return Tally(whole.ids[own], whole.sums[:, own], whole.__getitem__)


def make_table(
    variants: Mapping[int, tuple[int, Kernel, Variant]],
    totals: Mapping[int, Totals],
    group: Grouping,
    trend: tuple[int, int],
    gpus: tuple[Gpu, ...],
    predicted_card: str | None,
    layout: Layout | None = None,
) -> Table:
    roofs, devices = {gpu.device.id: gpu.roofs for gpu in gpus}, {gpu.device.id: gpu.device for gpu in gpus}
    predicted = prediction_for(predicted_card).roofs if predicted_card else None
    if layout is not None and isinstance(totals, Tally):
        return LiveTable(layout, variants, totals, trend, roofs, devices=devices, predicted=predicted)
    members = [Member(variants[key][0], key, *variants[key][1:], each) for key, each in totals.items()]
    return Table(members, group, trend, roofs, devices=devices, predicted=predicted)
