import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ui.fakes import FakeView

from mage_tui.snapshot import Output
from mage_tui.ui.draw.terminal_emulator import LINE_CELLS, SCROLLBACK_LINES, Terminal


def fed(*pieces):
    terminal = Terminal()
    for piece in pieces:
        terminal.feed(piece)
    return terminal.transcript()


def texts(transcript):
    return ["".join(text for text, _ in line) for line in transcript.lines]


def numbered(count, start=0):
    return b"".join(b"line %d\r\n" % at for at in range(start, start + count))


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("10% slow\r20%", ["20% slow"]),
        ("10% slow\r\x1b[K20%", ["20%"]),
        ("old\x1b[2K\x1b[1Gnew", ["new"]),
        ("\router 1\r\n\rinner 1\x1b[A\r\n\rinner 2\x1b[A\router 2", ["outer 2", "inner 2"]),
        ("a\r\nb\r\nc\x1b[2F\x1b[Jd", ["d"]),
        ("ab\bc\td", ["ac      d"]),
        ("日本語\rx", ["x 本語"]),
        ("kept\r\n\x1b[H\x1b[2Jfresh\x1b[9A!", ["kept", "fresh!"]),
        ("\x1b]0;title\x07\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\\x1b[?1049h\x1b(B\x07\x1bP$q\x1b\\", ["link"]),
        ("\x1b]0;never closed\r\nnext", ["", "next"]),
    ],
)
def test_acts_like_a_terminal_however_the_bytes_are_split(printed, shown):
    data = printed.encode()
    assert texts(fed(data)) == shown
    assert texts(fed(*(bytes([byte]) for byte in data))) == shown


def test_keeps_colours():
    [line] = fed(b"\x1b[1;31ma\x1b[39mb\x1b[0;38;5;208mc\x1b[48:2::1:2:3md\x1b[me").lines
    assert [(text, str(style)) for text, style in line] == [
        ("a", "bold color(1)"),
        ("b", "bold"),
        ("c", "color(208)"),
        ("d", "color(208) on #010203"),
        ("e", "none"),
    ]


PIECES = [b"\x1b", b"[", b"]", b"9", b";", b"\r", b"\n", b"\xc2\x9b", "語".encode(), *(bytes([c]) for c in b"mAHJKCu8")]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=3), max_size=40))
def test_no_control_character_gets_through_and_splits_do_not_matter(pieces):
    shown = texts(fed(*pieces))
    assert not re.search("[\x00-\x1f\x7f-\x9f]", "".join(shown))
    assert shown == texts(fed(b"".join(pieces)))


def test_memory_is_bounded():
    transcript = fed(numbered(400_000))
    assert len(transcript.lines) <= SCROLLBACK_LINES
    assert texts(transcript)[-1] == "line 399999"
    assert max(map(len, texts(fed(b"x" * 100_000)))) <= LINE_CELLS


async def test_follows_the_tail_unless_scrolled(start):
    view = FakeView(output=numbered(50), gpus=())
    async with start(view) as user:
        await user.sees("line 49")
        await user.press("4", "g")
        view.printed += numbered(10, 50)
        await user.sees("line 0 ", "line 1 of 60")
        await user.press("pagedown")
        await user.sees("line 7 of 60")
        await user.press("G")
        view.printed += b"x" * 76 + b"folded"
        await user.sees("line 59", "│ folded")


async def test_marks_what_the_cap_cut_and_reads_an_ended_log_to_its_end(start):
    view = FakeView(gpus=()).end()
    pieces = {0: Output(500, b"lf a line\r\nfirst\r\n"), 518: Output(518, b"last\r\n")}
    view.output = lambda offset: pieces.get(offset, Output(offset, b""))
    async with start(view) as user:
        await user.sees("output left out here", "first", "last")
        assert "lf a line" not in user.screen


async def test_types_lines_to_the_program_and_tells_it_the_size(start):
    view = FakeView()
    async with start(view) as user:
        await user.until(lambda: view.sizes == [(76, 7)])
        await user.press("i", *"p q", "enter", "enter", "escape")
        await user.until(lambda: view.inputs == ["p q\n", "\n"])
        await user.sees("loading shards", "quit")
        await user.pilot.resize_terminal(100, 24)
        await user.until(lambda: view.sizes == [(76, 7), (96, 7)])


async def test_a_program_out_of_reach_gets_no_input(start):
    view = FakeView(controllable=False)
    async with start(view) as user:
        await user.press("i")
        assert "to the program" not in user.screen
        assert view.sizes == []
