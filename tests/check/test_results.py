"""Verdicts in the history, on the screen and as documents."""

import json
import shutil
from html.parser import HTMLParser

import pytest
from check.asking import DOUBLE
from driving import TESTS
from markdown_it import MarkdownIt
from ui.user import User

from mage_tui.api.history import SessionHistory
from mage_tui.api.verdicts import open_verdict
from mage_tui.ui.app import MageApp

HOSTILE = "[bold]<img src=x>|`a` *b*'; DROP TABLE verdict; --.py"


@pytest.fixture
def judged(cli, monkeypatch):
    monkeypatch.setenv("MAGE_TUI_HOME", cli.environment["MAGE_TUI_HOME"])
    cli.write("task.py", DOUBLE)
    cli.write("right.py", "def double(x): return x + x")
    cli.write(HOSTILE, "def double(x): raise ValueError('<script>\\x1b[2J``` [/]')")
    cli.printed = cli(
        "compare", "task.py:double", "right.py", HOSTILE, "--name", "first", "--output", "v.html", status=1
    ).stdout
    return cli


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.words = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, _):
        self.tags.add(tag)

    def handle_data(self, data):
        self.words += data


def test_a_verdict_is_listed_exported_and_deleted(judged):
    assert judged.printed.startswith("1 of 2 candidates passes.")
    assert "\x1b" not in judged.printed
    (row,) = [line for line in judged("list").stdout.splitlines() if "first" in line]
    assert "failed (1)" in row
    assert "mage-tui compare task.py:double" in row

    document = json.loads(judged("report", "first", "--format", "json").stdout)
    assert (document["schema"], document["passed"], document["entries"][1]["name"]) == (2, False, HOSTILE)
    assert open_verdict("last").id == document["id"]
    markdown = MarkdownIt("commonmark").enable("table").render(judged("report", "last", "--format", "markdown").stdout)
    for page in (Page(markdown), Page((judged.folder / "v.html").read_text())):
        assert "table" in page.tags
        assert not page.tags & {"script", "img", "em"}
        for words in (HOSTILE, "<script>\\x1b[2J``` [/]", document["sources"][0]["sha256"][:16], "seed 3"):
            assert words in page.words
    assert "Tolerances for x fp32[100]" in judged("open", "last").stdout

    assert "has no format 'csv'" in judged("report", "last", "--format", "csv", status=2).stderr
    assert "is a verdict" in judged("export", "first", "--output", "t.json", status=2).stderr
    assert "part of the task" in judged("report", "last", "--output", "right.py", "--force", status=2).stderr
    assert (
        "part of the task"
        in judged("check", "task.py:double", "right.py", "--output", "task.py", "--force", status=2).stderr
    )
    assert "Would delete 1 session" in judged("prune", "--keep", "0", "--all", "--dry-run").stdout
    judged("rm", "last", "--yes")
    assert judged.sessions() == []


def test_last_is_still_the_last_run_for_what_needs_launches(judged):
    shutil.copy(TESTS / "diff/samples/plain.mage", judged.sessions()[0].parent / "older.mage")
    assert "candidates" in judged("report", "last").stdout
    assert "Wrote a trace" in judged("export", "last", "--output", "t.json").stdout


def test_a_history_that_cannot_be_written_loses_no_verdict(cli):
    cli.environment["MAGE_TUI_HOME"] = str(cli.folder / cli.write("task.py", DOUBLE))
    printed = cli("check", "task.py:double", "task.py:double").stdout
    assert printed.startswith("PASS")
    assert "not in the history" in printed


async def test_the_history_opens_it_on_the_screen(judged, tmp_path):
    async with MageApp(SessionHistory(), theme_folder=tmp_path).run_test(size=(100, 30)) as pilot:
        user = User(pilot)
        await user.sees("first", "1 of 2 candidates passes")
        await user.press("enter")
        await user.sees("raises an error", "[bold]<img src=x>", "<script>\\x1b[2J``` [/]")
        await user.press("end")
        await user.sees("95% interval")
        await user.press("2")
        await user.sees("SHA-256", "the minimum for")
        await user.press("escape")
        await user.sees("95% interval")
        await user.press("escape")
        await user.sees("sessions", "bundled example")
        await user.press("space", "d")
        await user.until(lambda: "holds no launches" in "".join(each.message for each in user.app._notifications))
