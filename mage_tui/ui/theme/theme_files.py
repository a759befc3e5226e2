"""Theme files: finding them and checking them. Textual is not imported, so a bad name is refused quickly."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import mage_tui
from mage_tui.errors import MageError
from mage_tui.system.toml_files import read_toml
from mage_tui.text import printable

DEFAULT_THEME = "dark"
ANSI_THEME = "ansi"
BUNDLED_FOLDER = Path(mage_tui.__file__).parent / "themes"

ROLES = (
    *("background", "foreground", "muted", "border", "selection", "accent", "good", "warning", "error"),
    *("graph_low", "graph_high", "triton", "transfer", "keyword", "string", "number"),
)
_BASIC_COLORS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_TERMINAL_COLORS = {"default", *_BASIC_COLORS, *(f"bright_{name}" for name in _BASIC_COLORS)}


@dataclass(frozen=True, slots=True)
class Theme:
    name: str
    dark: bool
    colors: Mapping[str, str]
    """For each role, `#rrggbb` or the name of one of the terminal's own colours."""

    @property
    def uses_terminal_colors(self) -> bool:
        return any(color in _TERMINAL_COLORS for color in self.colors.values())


@dataclass(frozen=True, slots=True)
class Themes:
    usable: Mapping[str, Theme]
    broken: Mapping[str, str]
    """Why each of the user's other files was refused."""

    def choose(self, name: str) -> Theme:
        if name in self.broken:
            raise MageError(self.broken[name])
        if name not in self.usable:
            raise MageError(f"Unknown theme '{printable(name)}'.", f"Choose from: {', '.join(self.usable)}.")
        return self.usable[name]


def load_themes(user_folder: Path) -> Themes:
    """The bundled themes and the user's, which win where a name is in both."""
    paths = sorted(BUNDLED_FOLDER.glob("*.toml"), key=lambda path: (path.stem == ANSI_THEME, path.stem))
    bundled = {path.stem: _read(path, {}) for path in paths}
    usable, broken = dict(bundled), {}
    for path in sorted(user_folder.glob("*.toml")):
        try:
            usable[path.stem] = _read(path, bundled)
        except MageError as error:
            broken[path.stem] = str(error)
    return Themes(usable, broken)


def check_theme(name: str, user_folder: Path) -> Theme:
    """The theme of that name. Raises MageError if there is none, or if its file is invalid."""
    return load_themes(user_folder).choose(name)


def _read(path: Path, bases: Mapping[str, Theme]) -> Theme:
    try:
        return _validate(path.stem, read_toml(path), bases)
    except ValueError as error:
        raise MageError(printable(f"Theme {path}: {error}.")) from error


def _validate(name: str, document: dict[str, object], bases: Mapping[str, Theme]) -> Theme:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError("name the file with letters, digits, - and _ only")
    if unknown := sorted(document.keys() - {"extends", "dark", "colors"}):
        raise ValueError(f"unknown key '{unknown[0]}'; the keys are extends, dark and colors")
    base = None
    if "extends" in document and (base := bases.get(str(document["extends"]))) is None:
        raise ValueError(f"'extends' must be one of {', '.join(bases)}")
    dark = document.get("dark", base.dark if base else True)
    if not isinstance(dark, bool):
        raise ValueError("'dark' must be true or false")
    given = document.get("colors", {})
    if not isinstance(given, dict):
        raise ValueError("'colors' must be a table")
    for role, color in given.items():
        if role not in ROLES:
            raise ValueError(f"unknown key 'colors.{role}'; the colours are {', '.join(ROLES)}")
        if not isinstance(color, str) or not (color in _TERMINAL_COLORS or re.fullmatch("#[0-9a-fA-F]{6}", color)):
            raise ValueError(f'\'colors.{role}\' must be "#rrggbb" or a terminal colour such as "red", not {color!r}')
    colors = {**(base.colors if base else {}), **given}
    if missing := [role for role in ROLES if role not in colors]:
        raise ValueError(f"'colors.{missing[0]}' is missing; set it, or add extends = \"{DEFAULT_THEME}\"")
    return Theme(name, dark, colors)
