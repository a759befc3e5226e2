"""Tells apart commands that read the same once their secrets are hidden."""

import hmac
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mage_tui.system import folders

KEY_BYTES = 32


def fingerprint(words: Sequence[str]) -> str | None:
    """A hash under a key that stays in the history, so a session alone lets nobody test a guess at a password.

    None if there is no key and none can be written.
    """
    try:
        key = _key(folders.sessions_folder().with_name("fingerprint.key"))
    except OSError:
        return None
    return hmac.digest(key, b"\0".join(map(os.fsencode, words)), "sha256")[:16].hex()


def _key(path: Path) -> bytes:
    with suppress(FileNotFoundError):
        if len(key := path.read_bytes()) == KEY_BYTES:
            return key
        path.unlink()
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".key-", buffering=0) as draft:
        draft.write(os.urandom(KEY_BYTES))
        # Unlike a rename, a link leaves the key of a rank that was first.
        with suppress(FileExistsError):
            os.link(draft.name, path)
    return path.read_bytes()
