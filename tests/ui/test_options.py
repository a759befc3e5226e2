"""Themes and columns, as the command line gives them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from ui.fakes import FakeView

from mage_tui.errors import MageError
from mage_tui.report.columns import COLUMNS, parse_columns
from mage_tui.ui.theme.theme_files import ROLES, check_theme, load_themes


def test_parses_columns():
    assert parse_columns(" P99, name,calls,p99,") == ("p99", "calls")


@pytest.mark.parametrize(("listed", "problem"), [("calls,spe\ned", r"Unknown column 'spe\\ned'"), (",", "No columns")])
def test_refuses_bad_columns_in_one_line(listed, problem):
    with pytest.raises(MageError, match=f"^{problem}.*share, calls.*$"):
        parse_columns(listed)


def test_checking_options_does_not_import_textual():
    code = "import sys, mage_tui.report.columns, mage_tui.ui.theme.theme_files; print('textual' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_bundled_themes(tmp_path):
    themes = load_themes(tmp_path / "absent")
    assert list(themes.usable) == ["dark", "light", "ansi"]
    assert not any(color.startswith("#") for color in themes.usable["ansi"].colors.values())
    with pytest.raises(MageError, match=r"Unknown theme 'nope'.*dark, light, ansi"):
        check_theme("nope", tmp_path)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"dark = ", "not valid TOML"),
        (b"\xff", "not UTF-8"),
        (b"colours = 1", "unknown key 'colours'"),
        (b"colors = 1", "'colors' must be a table"),
        (b"dark = 'yes'", "'dark' must be true or false"),
        (b"extends = 'sepia'", "'extends' must be one of"),
        (b"colors.accent = '#ff0000'", "'colors.background' is missing"),
        (b"extends = 'dark'\ncolors.acent = 'red'", "unknown key 'colors.acent'"),
        (b"extends = 'dark'\ncolors.accent = '#f00'", "'colors.accent' must be"),
        (b"extends = 'dark'\ncolors.accent = [1]", "'colors.accent' must be"),
    ],
)
def test_a_broken_theme_is_refused_only_when_chosen(tmp_path, content, problem):
    (tmp_path / "mine.toml").write_bytes(content)
    with pytest.raises(MageError, match=rf"^Theme .*mine\.toml: .*{problem}.*$"):
        check_theme("mine", tmp_path)
    assert check_theme("light", tmp_path).name == "light"


async def test_uses_the_users_theme_and_switches_past_a_broken_one(start, tmp_path):
    (tmp_path / "mine.toml").write_text("extends = 'light'\ncolors.triton = '#123456'")
    (tmp_path / "broken.toml").write_text("dark = 3")
    async with start(FakeView().end(), theme="mine") as user:
        assert user.style_of("softmax").color.name == "#123456"
        await user.press("t")
        await user.sees("Theme: dark", "'dark' must be")
        assert user.style_of("flash_attention").color.name == check_theme("dark", tmp_path).colors["triton"]


def test_the_manual_names_every_column_and_colour():
    manual = (Path(__file__).parents[2] / "docs/reference/screen.md").read_text(encoding="utf-8")
    assert {*COLUMNS, *ROLES} <= set(re.findall(r"`(\w+)`", manual))
