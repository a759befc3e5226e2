"""A scan as JSON, in which unknown is null, as Markdown, and as one page in a session's style, with no script."""

import json
from collections.abc import Iterable
from dataclasses import asdict

from mage_tui.report.escaping import markdown_code, markdown_table, markdown_text
from mage_tui.report.page.markup import Content, Markup, definitions, page_of, tag
from mage_tui.report.scan import scan_words
from mage_tui.scanned import SCHEMA, Scan, ScannedKernel

_STYLE = """
#kernels th, #kernels td { text-align: left; }
#kernels td:last-child { white-space: normal; min-width: 24ch; }
#kernels tr + tr td { border-top: 1px solid var(--rule); }
article:target { border-color: var(--accent); }
article h3 { font-family: var(--mono); }
.words ul { margin: 0; padding: 0; list-style: none; }
"""


def render_scan_json(scan: Scan) -> str:
    return json.dumps({"schema": SCHEMA, **asdict(scan)}, indent=2)


def render_scan_markdown(scan: Scan) -> str:
    blocks = [f"### {markdown_code(scan.path)}: {markdown_text(scan_words.headline(scan))}"]
    if scan.kernels:
        rows = [["Kernel", "Language", "Defined at", "Launches", "Features"], [":--", ":--", ":--", "--:", ":--"]]
        rows += map(_row, scan.kernels)
        blocks.append(markdown_table(rows))
    if remarks := scan_words.remarks(scan):
        blocks.append(" ".join(remarks))
    for kernel in scan.kernels:
        blocks += [f"#### {markdown_code(kernel.full_name)}", _details(kernel)]
    lists = {
        scan_words.UNMATCHED: [markdown_code(scan_words.unmatched_words(site)) for site in scan.unmatched_launches],
        "Skipped": [markdown_text(scan_words.skipped_words(each)) for each in scan.skipped],
        "SHA-256 of the files": [f"{markdown_code(each.path)}: `{each.sha256}`" for each in scan.files],
    }
    blocks += (f"#### {title}\n\n{_bullets(lines)}" for title, lines in lists.items() if lines)
    return "\n\n".join(blocks)


def _row(kernel: ScannedKernel) -> list[str]:
    name, place = markdown_code(kernel.full_name), markdown_code(scan_words.place(kernel))
    features = scan_words.feature_names(kernel) or "-"
    return [name, scan_words.language_of(kernel), place, scan_words.launch_count(kernel), features]


def _details(kernel: ScannedKernel) -> str:
    return _bullets(
        [
            f"Defined at {markdown_code(scan_words.place(kernel))}, SHA-256 `{kernel.sha256[: scan_words.SHORT_HASH]}`",
            f"Signature: {markdown_code(kernel.signature)}",
            *(f"With {markdown_code(each)}" for each in kernel.decorators),
            *(f"Launch: {markdown_code(scan_words.launch_words(site))}" for site in kernel.launches),
            *(f"Uses {markdown_code(scan_words.feature_words(feature))}" for feature in kernel.features),
        ]
    )


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def render_scan_html(scan: Scan) -> str:
    sections: list[tuple[str, str, Content]] = [
        ("kernels", "Kernels", _table(scan) if scan.kernels else None),
        ("details", "Details", [_article(number, kernel) for number, kernel in enumerate(scan.kernels)]),
        ("unmatched", scan_words.UNMATCHED, _listed(map(scan_words.unmatched_words, scan.unmatched_launches))),
        ("skipped", "Skipped", _listed(map(scan_words.skipped_words, scan.skipped))),
        ("hashes", "SHA-256 of the files", _listed(f"{each.sha256} {each.path}" for each in scan.files)),
    ]
    shown = [(key, title, content) for key, title, content in sections if content]
    body = [
        tag("nav", tag("b", "mage-tui"), (tag("a", key.title(), href=f"#{key}") for key, _, _ in shown)),
        tag(
            "header",
            tag("h1", scan.path),
            tag("p", scan_words.headline(scan)),
            tag("p", " ".join(scan_words.remarks(scan)), class_="aid"),
        ),
        tag("main", (tag("section", tag("h2", title), content, id=key) for key, title, content in shown)),
    ]
    return page_of(f"Kernels in {scan.path[-69:]}", tag("body", body), more_style=_STYLE)


def _table(scan: Scan) -> Markup:
    titles = (tag("th", title, scope="col") for title in ("Kernel", "Language", "Defined at", "Launches", "Features"))
    rows = (tag("tr", (tag("td", cell) for cell in _cells(*each))) for each in enumerate(scan.kernels))
    return tag("div", tag("table", tag("thead", tag("tr", titles)), tag("tbody", rows)), class_="scroll")


def _cells(number: int, kernel: ScannedKernel) -> list[Content]:
    name = tag("a", tag("code", kernel.full_name), href=f"#kernel-{number}")
    place, features = tag("code", scan_words.place(kernel)), scan_words.feature_names(kernel) or "-"
    return [name, scan_words.language_of(kernel), place, scan_words.launch_count(kernel), features]


def _article(number: int, kernel: ScannedKernel) -> Markup:
    facts: list[tuple[str, Content]] = [
        ("Defined at", tag("code", scan_words.place(kernel))),
        ("Signature", tag("code", kernel.signature)),
        ("With", _listed(kernel.decorators)),
        ("Launches", _listed(map(scan_words.launch_words, kernel.launches)) or scan_words.NO_LAUNCH),
        ("Features", _listed(map(scan_words.feature_words, kernel.features)) or scan_words.NO_FEATURE),
        ("SHA-256", tag("code", kernel.sha256)),
    ]
    return tag("article", tag("h3", kernel.full_name), definitions(facts, "words"), id=f"kernel-{number}")


def _listed(lines: Iterable[str]) -> Markup | None:
    items = [tag("li", tag("code", line)) for line in lines]
    return tag("ul", items) if items else None
