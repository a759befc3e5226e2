"""Terminals with no Unicode or no colour, and text that tries to be more than text."""

import os
import re
import subprocess
import sys
from dataclasses import replace

import pytest
from ui.fakes import SESSION, FakeHistory, FakeView, entry, gpu, row, with_shares

from mage_tui.records import Cost, GpuProcess, Source
from mage_tui.ui.theme.ascii_filter import to_ascii, wants_ascii

TOUR = [
    ("enter", "log scale"),
    ("escape", "kernels"),
    ("question_mark", "Everywhere"),
    ("escape", "kernels"),
    ("colon", "Next theme"),
    ("escape", "kernels"),
    ("q", "still running"),
    ("escape", "kernels"),
    ("h", "recorded"),
    ("t", "heme"),
]


async def tour(user):
    yield
    for key, landmark in TOUR:
        await user.press(key)
        await user.sees(landmark)
        yield


@pytest.mark.parametrize(
    ("environ", "encoding", "expected"),
    [
        ({"LANG": "en_GB.UTF-8"}, "utf-8", False),
        ({"LANG": "en_GB.UTF-8", "MAGE_TUI_ASCII": "1"}, "utf-8", True),
        ({"LANG": "en_GB.UTF-8", "TERM": "linux"}, "utf-8", True),
        ({"TERM": "dumb", "MAGE_TUI_ASCII": "0"}, "utf-8", False),
        ({"LANG": "de_DE"}, "iso8859-1", True),
    ],
)
def test_tells_ascii_terminals(environ, encoding, expected):
    assert wants_ascii(environ, encoding, utf8_mode=False) == expected


@pytest.mark.parametrize(
    ("locale", "expected"),
    [({"LANG": "C"}, True), ({"LC_ALL": "POSIX"}, True), ({"LANG": "C.UTF-8"}, False), ({}, False)],
)
def test_sees_through_pythons_locale_coercion(locale, expected):
    code = "from mage_tui.ui.theme.ascii_filter import terminal_wants_ascii as wants; print(wants())"
    environ = {"PATH": os.environ["PATH"], **locale}
    assert subprocess.check_output([sys.executable, "-c", code], env=environ, text=True).strip() == str(expected)


def test_ascii_keeps_widths():
    assert to_ascii("12 µs 4×4 café 語") == "12 us 4x4 cafe ??"


async def test_every_character_is_ascii(start, monkeypatch):
    monkeypatch.setenv("MAGE_TUI_ASCII", "1")
    async with start(FakeView(), size=(140, 40)) as user:
        await user.sees("250 us", "32x32")
        async for _ in tour(user):
            assert user.screen.isascii()
            assert "??" not in user.screen


async def test_no_color_has_no_colour_and_still_a_cursor(start, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with start(FakeView(), size=(140, 40), theme="light") as user:
        assert user.style_of("matmul_kernel").reverse
        assert not user.style_of("flash_attention").reverse
        async for _ in tour(user):
            styles = {segment.style for strip in user.strips for segment in strip if segment.style}
            assert all(color is None or color.is_default for style in styles for color in (style.color, style.bgcolor))


@pytest.mark.parametrize("no_color", [False, True])
async def test_the_palettes_cursor_shows_without_a_selection_colour(start, monkeypatch, no_color):
    if no_color:
        monkeypatch.setenv("NO_COLOR", "1")
    async with start(FakeView().end(), theme="ansi") as user:
        await user.press("colon")
        await user.sees("Choose columns")
        await user.until(lambda: user.style_of("Choose columns").underline)
        assert not user.style_of("Filter kernels").underline


async def test_users_text_stays_text(start):
    odd = "f[abi:cxx11][/]\x1b[2J"
    view = FakeView(
        session=replace(SESSION, command=odd, name=odd),
        rows=with_shares(row(odd, label=odd, cost=Cost(1e9, 1e6, "estimate", odd))),
        gpus=(replace(gpu(processes=(GpuProcess(1, odd, 1, False),), throttle_reasons=(odd,))),),
        notes=(odd,),
        output=b"[bold]printed\x1b]52;c;eA==\x07",
    )
    view.source = Source(odd, 1, f"# {odd}")
    async with start(view, size=(140, 40), history=FakeHistory([entry(odd, odd, gpu=odd)])) as user:
        await user.sees("[bold]printed")
        async for _ in tour(user):
            assert not re.search("[\x00-\x09\x0b-\x1f]", user.screen)
            assert r"f[abi:cxx11][/]\x1b[2J" in user.screen
