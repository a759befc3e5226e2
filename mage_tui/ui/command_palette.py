"""What the command palette offers on a screen."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from textual.app import SystemCommand
from textual.screen import Screen

from mage_tui.ui.overview.overview_screen import OverviewScreen
from mage_tui.ui.session.kernel_cells import NAME, SCREEN_COLUMNS
from mage_tui.ui.theme.themed_app import ThemedApp
from mage_tui.ui.widgets.paned_screen import PanedScreen


def commands_for(app: ThemedApp, screen: Screen[Any]) -> Iterator[SystemCommand]:
    listed: set[str | None] = {None, "app.commands", "app.quit_anywhere"}
    for index, pane in enumerate(screen.panes if isinstance(screen, PanedScreen) else ()):
        listed.add(f"pane.{pane.hotkey}")
        go = partial(app.run_action, f"pane({index})", screen)
        yield SystemCommand(f"Go to {pane.title}  ({pane.hotkey})", "", go)
    for node, binding, enabled, _ in screen.active_bindings.values():
        if enabled and binding.id not in listed and node in (screen, app):
            listed.add(binding.id)
            title = f"{binding.tooltip or binding.description}  ({app.get_key_display(binding)})"
            if (binding.id or "").startswith("replay."):
                title = f"Replay: {title[0].lower()}{title[1:]}"
            yield SystemCommand(title, "", partial(app.run_action, binding.action, node))
    if isinstance(screen, OverviewScreen):
        for column in (NAME, *SCREEN_COLUMNS.values()):
            if column.order:
                yield SystemCommand(f"Sort by {column.name}", "", partial(screen.action_sort_by, column.name), False)
    for name in app.themes.usable:
        yield SystemCommand(f"Theme: {name}", "", partial(app.use_theme, name))
