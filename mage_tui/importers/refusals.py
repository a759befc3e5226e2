"""Why a file gives no session. In a folder, such files are left out and named, while a damaged one stops the import."""

from mage_tui.errors import InvalidFile


class NotAProfile(InvalidFile):
    pass


class NoLaunches(InvalidFile):
    """It is a profile, but of nothing that ran on a GPU."""
