"""Playing a session back."""

from mage_tui.api.sessions import OpenSession
from mage_tui.store.read.replay_source import Replay


class OpenReplay(Replay, OpenSession):
    """Implements Playable. It takes over the source of an open session."""
