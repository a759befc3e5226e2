"""The whole page. Its script only sorts, filters and highlights what is already there."""

from collections.abc import Sequence

from mage_tui import text
from mage_tui.records import clocks
from mage_tui.report import session_facts
from mage_tui.report.page import sections
from mage_tui.report.page.kernel_rows import KernelTable
from mage_tui.report.page.markup import Markup, asset, definitions, page_of, prose, tag
from mage_tui.report.page.roofline_svg import roofline
from mage_tui.report.session_facts import unfinished_lines
from mage_tui.snapshot import Analysis, Detail, Snapshot, phrases


def render_html(
    snapshot: Snapshot,
    details: Sequence[Detail],
    analysis: Analysis,
    *,
    limit: int | None = None,
    columns: Sequence[str] | None = None,
    sort: str | None = None,
    source: bool = True,
) -> str:
    table = KernelTable(snapshot, details, limit=limit, columns=columns, sort=sort, source=source)
    parts = {
        "Findings": sections.findings(analysis, snapshot, table.entries),
        "Roofline": roofline(snapshot, table.entries),
        "Kernels": table.markup(),
        "Steps": sections.steps(analysis.steps, table.entries),
        "Communication": sections.communication(analysis.ranks),
        "GPUs": sections.gpus(snapshot),
    }
    shown = {title: part for title, part in parts.items() if part}
    script = asset("page.js")
    links = (tag("a", title, href=f"#{title.lower()}") for title in shown)
    body = tag(
        "body",
        tag("nav", tag("b", "mage-tui"), links, tag("button", "Light or dark", id="theme", hidden=True)),
        _header(snapshot, analysis),
        tag("main", (tag("section", tag("h2", title), part, id=title.lower()) for title, part in shown.items())),
        tag("script", Markup(script)),
    )
    return page_of(snapshot.session.name or snapshot.session.command, body, script)


def _header(snapshot: Snapshot, analysis: Analysis) -> Markup:
    session, rows = snapshot.session, snapshot.rows
    total_ns = sum(row.total_ns for row in rows) if rows else None
    figures = [
        (clocks.traits(session.clock).time_title, text.duration(total_ns)),
        ("Calls", text.count(sum(row.calls for row in rows))),
        (f"GPU busy{phrases.busy_scope(snapshot)}", phrases.busy_text(snapshot)),
        ("Median step", text.duration(analysis.steps.median_ns) if analysis.steps else None),
        (
            "Whole run",
            text.elapsed(session.elapsed_ns) if session.elapsed_ns >= 10**10 else text.duration(session.elapsed_ns),
        ),
    ]
    about = [
        ("status", tag("span", text.state(session), class_=f"status {session.status}")),
        ("GPU", ", ".join(session_facts.gpu_names(snapshot))),
        ("clock", session.clock),
        ("counted", ", ".join(session_facts.scope_of(snapshot.query))),
        ("prediction for", snapshot.prediction.card if snapshot.prediction else None),
        ("started", text.moment(session.started_at)),
        *session_facts.origins_of(session),
        ("name", session.name),
        ("session", session.id),
    ]
    notes = [tag("li", prose(note)) for note in session_facts.reservations(snapshot)]
    if snapshot.unfinished:
        lead, *launches = unfinished_lines(snapshot, 1 << 20)
        notes.insert(0, tag("li", lead, (tag("div", tag("code", each.strip())) for each in launches)))
    annotation = (session.annotation or "").splitlines()
    return tag(
        "header",
        tag("h1", session.command or session.id),
        definitions(about, "about"),
        tag("blockquote", (tag("p", line) for line in annotation)) if annotation else None,
        definitions(figures, "figures"),
        tag("ul", notes, class_="notes", aria_label="Notes") if notes else None,
    )
