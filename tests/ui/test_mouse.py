"""Clicks on the keys that the screen names, and the mouse of a real terminal."""

from terminal import Terminal
from ui.explained import ExplainedView


async def test_the_keys_on_frames_and_in_the_header_can_be_clicked(start):
    view = ExplainedView().end()
    async with start(view) as user:
        await user.click("6 steps")
        await user.sees("each step runs")
        await user.click("count only these steps")
        await user.sees("x clear")
        await user.click("x clear")
        await user.stops_seeing("x clear")
        await user.press("c")
        await user.sees("esc close")
        await user.click("esc close")
        await user.stops_seeing("esc close")


async def test_a_click_on_a_hint_does_not_move_the_timelines_cursor(start):
    windows = []
    for finish in (lambda user: user.press("w"), lambda user: user.click("count only this")):
        view = ExplainedView().end()
        async with start(view) as user:
            await user.press("T")
            await user.waits_for_data()
            await user.press("m", "l", "l")
            await user.sees("count only this")
            await finish(user)
            await user.sees("x clear")
            windows.append(view.queries[-1].window_ns)
    assert windows[0] == windows[1] is not None


def test_a_real_terminals_clicks_and_wheel(cli):
    def point(button, words):
        x, y = next((line.index(words), y) for y, line in enumerate(terminal.text().split("\n")) if words in line)
        terminal.type(f"\x1b[<{button};{x + 1};{y + 1}M" + f"\x1b[<0;{x + 1};{y + 1}m" * (button == 0))

    with Terminal(cli, "open", "transformer", size=(80, 24), forked=True) as terminal:
        terminal.expect("─ 1/", "what to fix", "3 roofline")
        point(65, "share")
        terminal.expect("─ 4/")
        point(0, "3 roofline")
        terminal.expect("DRAM 3.35")
        point(0, "q quit")
        assert terminal.finish()[0] == 0
