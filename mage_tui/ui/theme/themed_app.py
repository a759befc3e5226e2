"""The app's theme, and the colours that it gives to the roles in a span's style."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.color import Color, blend_rgb
from rich.segment import Segment
from rich.style import Style
from textual.color import Color as TextualColor
from textual.filter import LineFilter
from textual.strip import Strip
from textual.theme import Theme as TextualTheme

from mage_tui.ui.draw.charts import RAMP_STEPS
from mage_tui.ui.draw.spans import Span, SpanStyle
from mage_tui.ui.theme.ascii_filter import AsciiFilter, terminal_wants_ascii
from mage_tui.ui.theme.theme_files import ANSI_THEME, DEFAULT_THEME, Theme, load_themes
from mage_tui.ui.tty.terminal_app import TerminalApp


class ThemeStyles:
    def __init__(self, theme: Theme, no_color: bool) -> None:
        colors = {role: Color.parse(color) for role, color in theme.colors.items()}
        self.background = TextualColor.from_rich_color(colors["background"])
        self._plain = Style(color=colors["foreground"], bgcolor=colors["background"])
        self._words = {role: Style(color=color) for role, color in colors.items()}
        self._words |= {"bold": Style(bold=True), "reverse": Style(reverse=True)}
        self._words["cursor"] = Style(bgcolor=colors["selection"])
        self._reversed_cursor = no_color or colors["selection"].is_default
        if no_color or colors["muted"].is_default:
            self._words["muted"] = Style(dim=True)
        low, high = colors["graph_low"], colors["graph_high"]
        for step in range(RAMP_STEPS):
            position = step / (RAMP_STEPS - 1)
            blended = low.triplet and high.triplet and blend_rgb(low.triplet, high.triplet, position)
            color = Color.from_triplet(blended) if blended else low if position < 0.7 else high
            self._words[f"ramp{step}"] = Style(color=color)
        self._styles: dict[str, Style] = {}

    def style(self, roles: SpanStyle) -> Style:
        if isinstance(roles, Style):
            return self._plain + roles
        if roles not in self._styles:
            words = ["reverse"] if self._reversed_cursor and "cursor" in roles else roles.split()
            self._styles[roles] = Style.chain(self._plain, *(self._words[word] for word in words))
        return self._styles[roles]

    def strip(self, line: Iterable[Span]) -> Strip:
        """Each segment costs time at every step to the terminal, so gaps join the span before them."""
        segments: list[Segment] = []
        last = None
        for text, roles in line:
            style = self.style(roles)
            if last is not None and (style is last or (not text.strip() and _blanks_match(style, last))):
                segments[-1] = Segment(segments[-1].text + text, last)
            elif text:
                segments.append(Segment(text, style))
                last = style
        return Strip(segments)


def _blanks_match(one: Style, other: Style) -> bool:
    marked = one.reverse or other.reverse or one.underline or other.underline or one.strike or other.strike
    return not marked and one.bgcolor == other.bgcolor


def _for_textual(theme: Theme) -> TextualTheme:
    """For the few widgets that are Textual's own: the prompt, the palette and notifications."""
    color = {role: value if value.startswith("#") else f"ansi_{value}" for role, value in theme.colors.items()}
    return TextualTheme(
        theme.name,
        primary=color["accent"],
        warning=color["warning"],
        error=color["error"],
        success=color["good"],
        foreground=color["foreground"],
        background=color["background"],
        surface=color["background"],
        panel=color["background"],
        dark=theme.dark,
        ansi=theme.uses_terminal_colors,
        variables={
            "ansi-background": color["background"],
            "ansi-foreground": color["foreground"],
            "block-cursor-background": color["selection"],
            "block-cursor-foreground": color["foreground"],
            # Textual's lists cannot show reversed text.
            "block-cursor-text-style": "bold underline" if theme.colors["selection"] == "default" else "bold",
        },
    )


class ThemedApp(TerminalApp):
    def __init__(self, theme: str | None, theme_folder: Path) -> None:
        # Textual meets NO_COLOR with shades of grey, unless it is told to use the terminal's colours.
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self.themes = load_themes(theme_folder)
        self._theme_was_chosen = theme is not None
        self._ascii_filters = [AsciiFilter()] if terminal_wants_ascii() else []
        if theme is not None:
            self.themes.choose(theme)
        for usable in self.themes.usable.values():
            self.register_theme(_for_textual(usable))
        self.use_theme(theme or DEFAULT_THEME)

    def on_mount(self) -> None:
        if not self._theme_was_chosen and not self.is_headless and self.console.color_system == "standard":
            self.use_theme(ANSI_THEME)

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._ascii_filters]

    def use_theme(self, name: str) -> None:
        if self.no_color:
            name = ANSI_THEME
        self.theme_styles = ThemeStyles(self.themes.usable[name], self.no_color)
        self.theme = name
        for screen in self.screen_stack:
            for widget in screen.query("*"):
                widget.refresh()

    def action_next_theme(self) -> None:
        if self.no_color:
            self.notify("NO_COLOR is set, so themes are off.")
            return
        names = list(self.themes.usable)
        self.use_theme(names[(names.index(self.theme) + 1) % len(names)])
        self.clear_notifications()
        self.notify(f"Theme: {self.theme}", markup=False, timeout=2)
        for problem in self.themes.broken.values():
            self.notify(problem, severity="warning", markup=False)
