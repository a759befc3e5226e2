import re

import click
from driving import TESTS

from mage_tui.cli.main import COMMANDS, cli

DOCS = TESTS.parent / "docs"
PAGES = [TESTS.parent / "README.md", *DOCS.rglob("*.md")]


def prose(page):
    """Returns the page without its code blocks, whose comments look like headings."""
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.M | re.S)


def links(page):
    """Yields the file and the anchor of each link and image."""
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        yield (page.parent / file if file else page).resolve(), anchor


def anchors(page):
    """Returns the anchors that GitHub gives the page's headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_manual_names_every_command_and_option():
    manual = "\n".join(page.read_text() for page in PAGES)
    for name in COMMANDS:
        assert f"mage-tui {name}" in manual
        for parameter in cli.get_command(click.Context(cli), name).params:
            assert not isinstance(parameter, click.Option) or parameter.opts[0] in manual, parameter.opts


def test_every_link_and_anchor_resolves():
    for page in PAGES:
        for target, anchor in links(page):
            assert target.is_file(), (page, target)
            assert not anchor or anchor in anchors(target), (page, target, anchor)


def test_the_index_lists_every_page():
    index = DOCS / "index.md"
    listed = {target for target, _ in links(index)}
    assert {page.resolve() for page in DOCS.rglob("*.md") if page != index} <= listed
