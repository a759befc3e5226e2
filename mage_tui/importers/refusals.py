"""Why a file gives no session. In a folder, such files are left out and named, while a damaged one stops the import."""

from mage_tui.errors import InvalidFile


class NotAProfile(InvalidFile):
    pass


class NoLaunches(InvalidFile):
    """The file is a profile, but has no GPU work."""
