"""Why a file gives no session. In a folder, such files are left out and named, while a damaged one stops the import."""

from mage_tui.errors import MageError


class NotAProfile(MageError):
    pass


class NoLaunches(MageError):
    """It is a profile, but of nothing that ran on a GPU."""
