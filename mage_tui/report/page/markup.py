"""Builds HTML in which every plain string is escaped, so that forgetting to is not possible."""

import base64
import hashlib
from collections.abc import Iterable
from importlib.resources import files
from itertools import count
from typing import TypeAlias

from mage_tui.report.escaping import html_prose, html_text


class Markup(str):
    """HTML that is safe as it is. Any operation on it gives a plain string again."""


Content: TypeAlias = "str | Iterable[Content] | None"


def joined(*parts: Content) -> Markup:
    return Markup("".join(map(_rendered, parts)))


def tag(name: str, /, *content: Content, **attributes: str | float | bool | None) -> Markup:
    """`class_` is class, and `data_key` is data-key. An attribute that is None or False is left out."""
    written = "".join(
        f" {key.rstrip('_').replace('_', '-')}{_value(value)}"
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    if name in ("input", "link", "meta"):
        return Markup(f"<{name}{written}>")
    return Markup(f"<{name}{written}>{joined(*content)}</{name}>")


def prose(sentences: str) -> Markup:
    return Markup(html_prose(sentences))


def definitions(facts: Iterable[tuple[str, Content]], style: str = "facts") -> Markup | None:
    pairs = [tag("div", tag("dt", name), tag("dd", value)) for name, value in facts if value]
    return tag("dl", pairs, class_=style) if pairs else None


def plain_table(titles: Iterable[str], rows: Iterable[Iterable[Content]], word_columns: int = 1) -> Markup:
    """The first columns have words, and the others figures."""

    def line(name: str, cells: Iterable[Content], scope: str | None = None) -> Markup:
        styles = ("left" if 0 < number < word_columns else None for number in count())
        return tag(
            "tr", (tag(name, cell, scope=scope, class_=style) for cell, style in zip(cells, styles, strict=False))
        )

    head, body = tag("thead", line("th", titles, "col")), tag("tbody", (line("td", cells) for cells in rows))
    return tag("div", tag("table", head, body, class_="plain"), class_="scroll")


def _value(value: str | float | bool) -> str:
    if value is True:
        return ""
    return f'="{round(value, 3):g}"' if isinstance(value, float) else f'="{html_text(str(value))}"'


def _rendered(part: Content) -> str:
    if isinstance(part, str):
        return part if isinstance(part, Markup) else html_text(part)
    return "" if part is None else joined(*part)


def asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("ascii")


def page_of(title: str, body: Markup, script: str | None = None, *, more_style: str = "") -> str:
    """Wraps a body in the style, and in a policy that lets nothing else load or run.

    It is all ASCII, so it reads the same whatever encoding a server or a shell gives it.
    """
    style, scripts = asset("page.css") + more_style, "'none'" if script is None else _digest(script)
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {scripts}; img-src data:; "
        "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        Markup(f'<meta http-equiv="Content-Security-Policy" content="{policy}">'),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title[:80]} · mage-tui"),
        # Or a browser would ask the server for one.
        tag("link", rel="icon", href="data:,"),
        tag("style", Markup(style)),
    )
    page = f"<!doctype html>\n{tag('html', head, body, lang='en')}"
    return page.encode("ascii", "xmlcharrefreplace").decode()


def _digest(inline: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"
