"""All that is used of Textual's private API. Check this file first when Textual is upgraded."""

from typing import Any

from textual._context import active_app
from textual._xterm_parser import XTermParser
from textual.app import App
from textual.driver import Driver
from textual.keys import _character_to_key as character_to_key

__all__ = ["XTermParser", "active_app", "character_to_key", "driver_of"]


def driver_of(app: App[Any]) -> Driver | None:
    return app._driver
