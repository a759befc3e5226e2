"""The changed cells alone must leave a terminal just as whole frames would."""

import pyte
from hypothesis import given, settings
from hypothesis import strategies as st

from mage_tui.ui.tty.frame_diff import FrameDiff

WIDTH, HEIGHT = 14, 3
STYLES = ["", "1", "7;31", "4;38;5;1;48;5;4", "38;2;1;2;3;48;2;7;1;4", "1;38;2;9;9;9;48;2;7;1;4", "39;49", "3;92;104"]
ROW = st.lists(
    st.tuples(st.sampled_from(STYLES), st.lists(st.sampled_from([*"ab   ━⣀", "語", "e\u0301"]), max_size=5)),
    max_size=6,
)


def frame_of(rows):
    frame = ""
    for y, row in rows.items():
        frame, room = f"{frame}\x1b[{y + 1};1H", WIDTH
        for style, clusters in [*row, ("", [" "] * WIDTH)]:
            text = ""
            for cluster in clusters:
                if (width := 1 + (cluster == "語")) <= room:
                    text, room = text + cluster, room - width
            frame += f"\x1b[{style}m{text}\x1b[0m" if style else text
    return frame + "\x1b[1;1H"


class Glass:
    def __init__(self):
        self._screen = pyte.Screen(WIDTH, HEIGHT)
        self.feed = pyte.Stream(self._screen).feed
        # As Textual does. With wrapping on, pyte scrolls at a combining accent in the last cell.
        self.feed("\x1b[?7l")

    def looks(self):
        def look(cell):
            if cell.data == "":
                return None
            return cell.bg if cell.data == " " and not (cell.reverse or cell.underscore) else cell

        return [[look(self._screen.buffer[y][x]) for x in range(WIDTH)] for y in range(HEIGHT)]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.dictionaries(st.integers(0, HEIGHT - 1), ROW, min_size=1), st.booleans()), max_size=8))
def test_changes_look_as_the_whole_frames_do(frames):
    cells, whole, sparing = FrameDiff(), Glass(), Glass()
    cells.reset(WIDTH, HEIGHT)
    for rows, is_stalled in frames:
        whole.feed(frame_of(rows))
        cells.take(frame_of(rows))
        if not is_stalled:
            sparing.feed(cells.changes())
            assert sparing.looks() == whole.looks()


def test_only_what_changed_is_sent_until_the_terminal_is_in_doubt():
    cells = FrameDiff()
    cells.reset(WIDTH, 1)
    for count, expected in ((1233, "calls"), (1234, "\x1b[1;10H4\x1b[1;1H")):
        cells.take(frame_of({0: [("1;31", f"calls {count}")]}))
        assert expected in (changes := cells.changes())
    assert (changes, cells.changes()) == (expected, "")
    cells.reset(8, 1)
    assert "calls 12\x1b" in cells.changes()
