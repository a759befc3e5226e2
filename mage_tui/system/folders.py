"""Where mage-tui keeps a user's sessions and settings."""

import os
from pathlib import Path

import platformdirs


def _chosen_home() -> Path | None:
    home = os.environ.get("MAGE_TUI_HOME")
    return Path(home).expanduser().absolute() if home else None


def home_variable() -> dict[str, str]:
    """What gives this history to a process that starts in another folder."""
    return {} if (home := _chosen_home()) is None else {"MAGE_TUI_HOME": str(home)}


def sessions_folder() -> Path:
    return (_chosen_home() or platformdirs.user_data_path("mage-tui")) / "sessions"


def themes_folder() -> Path:
    return (_chosen_home() or platformdirs.user_config_path("mage-tui")) / "themes"


def config_file() -> Path:
    return themes_folder().with_name("config.toml")
