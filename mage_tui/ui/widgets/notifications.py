"""Tells the user of a failure, in a corner of the screen."""

from typing import Any

from textual.app import App

from mage_tui import text

LONG_NOTICE_S = 15


def notify_error(app: App[Any], title: str, problem: object, timeout_s: float | None = None) -> None:
    app.notify(text.printable(str(problem)), title=title, severity="error", markup=False, timeout=timeout_s)


def shows_error(app: App[Any]) -> bool:
    return bool(app.screen.query("Toast.-error"))
