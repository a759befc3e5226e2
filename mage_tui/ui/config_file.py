"""The config file: the screen's theme, columns and keys."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mage_tui.errors import MageError
from mage_tui.report.columns import parse_columns
from mage_tui.system.toml_files import read_toml
from mage_tui.text import printable
from mage_tui.ui.theme.theme_files import check_theme

_SETTINGS = ("theme", "columns", "keys")


@dataclass(frozen=True, slots=True)
class Config:
    theme: str | None = None
    columns: tuple[str, ...] | None = None
    keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By the binding's id."""


def load_config(path: Path, theme_folder: Path) -> Config:
    """A missing file means the defaults. Any mistake in one raises MageError."""
    try:
        return _validate(read_toml(path), theme_folder)
    except (ValueError, MageError) as error:
        if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
            return Config()
        raise MageError(printable(f"{path}: {str(error).removesuffix('.')}.")) from error


def _validate(document: dict[str, object], theme_folder: Path) -> Config:
    for name in (each for each in document if each not in _SETTINGS):
        raise ValueError(f"unknown setting '{name}'; there are theme, columns, and actions under [keys]")
    theme, columns = document.get("theme"), document.get("columns")
    if theme is not None and not isinstance(theme, str):
        raise ValueError("'theme' must be a name in quotes, such as \"light\"")
    if theme is not None:
        check_theme(theme, theme_folder)
    names = None if columns is None else _texts(columns, "columns", '["share", "calls"]')
    return Config(theme, None if names is None else parse_columns(",".join(names)), _keys(document.get("keys", {})))


def _keys(table: object) -> Mapping[str, tuple[str, ...]]:
    if not isinstance(table, dict):
        raise ValueError("'keys' must be a table: a line [keys], and then lines such as app.quit = \"Q\"")
    chosen: dict[str, list[str]] = {}
    for name, keys in _flattened(table):
        if name in _SETTINGS:
            raise ValueError(f"'{name}' must stand above the line [keys]")
        if name in chosen:
            raise ValueError(f"'{name}' is given twice")
        chosen[name] = _texts(keys, name, '"x" or ["x", "f5"]')
    if not chosen:
        return {}
    # This loads every screen, which a config without keys can do without.
    from mage_tui.ui.key_rebinding import checked_keymap

    return checked_keymap(chosen)


def _flattened(table: dict[str, object]) -> Iterator[tuple[str, object]]:
    """TOML takes `app.quit` for a table, unless it is in quotes."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{inner}", each) for inner, each in value.items())
        else:
            yield name, value


def _texts(value: object, name: str, example: str) -> list[str]:
    texts = value if isinstance(value, list) else [value]
    if not texts or not all(isinstance(each, str) and each for each in texts):
        raise ValueError(f"'{name}' must be one or more names in quotes, such as {example}")
    return list(map(str, texts))
