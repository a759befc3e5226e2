import json
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from mage_tui.cli.common import quick_imports, write, write_document

if TYPE_CHECKING:
    from mage_tui.ui.config_file import Config

COMMENT_COLUMN = 44


@click.command("config")
@click.option("--defaults", is_flag=True, help="Print a default config file instead of reading yours.")
def command(defaults: bool) -> None:
    """Check the config file, and print the screen's theme, columns and keys. Defaults appear as comments."""
    with quick_imports():
        from mage_tui.system.folders import config_file, themes_folder
        from mage_tui.text import printable
        from mage_tui.ui.config_file import Config, load_config

    path = config_file()
    config = Config() if defaults else load_config(path, themes_folder())
    write_document("\n".join(_lines(config)), "config")
    state = "is where it goes" if defaults else "is valid" if path.exists() else "does not exist yet"
    write(printable(f"{path} {state}."), sys.stderr)


def _lines(config: "Config") -> Iterator[str]:
    from mage_tui.report.columns import ESSENTIAL_COLUMNS, RATE_COLUMNS, ROOF_COLUMNS, screen_defaults
    from mage_tui.ui.key_rebinding import rebindable, written
    from mage_tui.ui.theme.theme_files import DEFAULT_THEME

    yield _setting("theme", config.theme or DEFAULT_THEME, config.theme is not None)
    usual = list(dict.fromkeys((*ESSENTIAL_COLUMNS, *ROOF_COLUMNS, *RATE_COLUMNS, *screen_defaults(()))))
    yield _setting(
        "columns", usual if config.columns is None else config.columns or ["name"], config.columns is not None
    )
    yield "\n[keys]"
    for name, binding in rebindable().items():
        keys = list(map(written, config.keys.get(name) or binding.key.split(",")))
        line = _setting(name, keys[0] if len(keys) == 1 else keys, name in config.keys)
        yield f"{line:<{COMMENT_COLUMN}} # {binding.tooltip or binding.description}"


def _setting(name: str, value: object, is_set: bool) -> str:
    return f"{'' if is_set else '# '}{name} = {json.dumps(value, ensure_ascii=False)}"
