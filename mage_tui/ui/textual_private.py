"""All that is used of Textual's private API. Check this file first when Textual is upgraded."""

from typing import Any

import textual.screen
from textual._context import active_app
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.driver import Driver
from textual.keys import _character_to_key as character_to_key
from textual.strip import Strip

__all__ = ["XTermParser", "active_app", "character_to_key", "driver_of", "set_frame_period", "strips_of"]


def driver_of(app: App[Any]) -> Driver | None:
    return app._driver


def strips_of(screen: textual.screen.Screen[Any]) -> list[Strip]:
    """Returns the lines that a screen shows."""
    return screen._compositor.render_strips()


def set_frame_period(period_s: float) -> None:
    """Sets the least time between frames. The public way is an environment variable, which programs would inherit."""
    textual.screen.UPDATE_PERIOD = period_s  # type: ignore[misc]
