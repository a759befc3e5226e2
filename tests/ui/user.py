"""Drives the app as a person would: by keys and clicks, reading only what is on the screen."""

import asyncio
import re

from textual.css import stylesheet

from mage_tui.ui.textual_private import strips_of

PATIENCE_S = 20


def parse_once(scope, css, read_from, *, variable_tokens, _parse=stylesheet.parse, _rules={}, **options):  # noqa: B006
    """Every app parses the same style sheets, which is a tenth of a test's time."""
    variables = tuple((name, *(token.value for token in tokens)) for name, tokens in variable_tokens.items())
    if (key := (scope, css, read_from, variables, *options.items())) not in _rules:
        _rules[key] = list(_parse(scope, css, read_from, variable_tokens=variable_tokens, **options))
    return _rules[key]


stylesheet.parse = parse_once


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def strips(self):
        return strips_of(self.app.screen)

    @property
    def lines(self):
        return [strip.text for strip in self.strips]

    @property
    def screen(self):
        return "\n".join(self.lines)

    @property
    def words(self):
        return " ".join(" ".join(line.strip("│┃") for line in self.lines).split())

    def line_with(self, text):
        return next(line for line in self.lines if text in line)

    def place_of(self, text):
        return next((line.index(text), y) for y, line in enumerate(self.lines) if text in line)

    def style_of(self, text):
        return next(segment.style for strip in self.strips for segment in strip if text in segment.text)

    def order_of(self, *texts):
        return sorted(texts, key=lambda text: self.place_of(text)[1])

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def click(self, text, times=1):
        await self.pilot.click(offset=self.place_of(text), times=times)

    async def resizes_to(self, width, height):
        """The screen follows after a timer, which the pilot does not wait for."""
        await self.pilot.resize_terminal(width, height)
        await self.until(lambda: [strip.cell_length for strip in self.strips] == [width] * height, (width, height))
        await self.pilot.pause()

    async def until(self, condition, what="a condition"):
        try:
            async with asyncio.timeout(PATIENCE_S):
                while not condition():
                    await asyncio.sleep(0.01)
        except TimeoutError:
            raise AssertionError(f"Waited in vain for {what}:\n{self.screen}") from None

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts), texts)

    async def stops_seeing(self, text):
        await self.until(lambda: text not in self.screen, f"{text!r} to go")

    async def sees_cursor_on(self, name):
        await self.sees(f"│▸{name} ")

    async def reads(self, *sentences):
        """However the lines are broken."""
        await self.until(lambda: all(text in self.words for text in sentences), sentences)

    async def waits_for_data(self):
        await self.until(
            lambda: (
                "quit" in self.screen
                and "Opening…" not in self.screen
                and not re.search("Reading|reading…", self.screen)
            )
        )
        await self.pilot.pause()

    async def waits_for_polls(self, view, count=3):
        wanted = len(view.queries) + count
        await self.until(lambda: len(view.queries) >= wanted, "polls")

    async def sees_app_end(self):
        await self.until(lambda: self.app.return_code == 0, "the app to end")
