"""What every page has around its body: its style, and a policy that lets nothing else load or run."""

import base64
import hashlib
from importlib.resources import files

from mage_tui.report.page.markup import Markup, tag


def asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text("ascii")


def page_of(title: str, body: Markup, script: str | None = None, *, more_style: str = "") -> str:
    """It is all ASCII, so it reads the same whatever encoding a server or a shell gives it."""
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
