"""Hides tokens and passwords in all text, before it is stored."""

import os
import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from mage_tui.masking.masker import Masker, secrets_of_environment
from mage_tui.masking.names import HIDDEN

if TYPE_CHECKING:
    from mage_tui.records import SessionInfo

Record = TypeVar("Record")

_masker = Masker()
_environment: dict[bytes, bytes] = {}


def current() -> Masker:
    """The masker that knows the secrets of this process's environment, and those given to `remember`."""
    global _environment
    # Reading `os.environ` decodes every entry, which takes longer than masking a record.
    now = getattr(os.environ, "_data", os.environ)
    if now != _environment:
        remember(secrets_of_environment())
        _environment = dict(now)  # type: ignore[arg-type]
    return _masker


def remember(secrets: Iterable[str]) -> None:
    """Has this process hide these values from here on."""
    global _masker
    _masker = _masker.knowing(secrets)


def mask(text: str) -> str:
    return current().text(text)


def masked(value: Any) -> Any:
    """Masks all text in a record that `msgspec.to_builtins` has turned into dicts and lists."""
    return current().value(value)


def masked_record(record: Record) -> Record:
    """Masks a dataclass or a Struct, and all that it holds."""
    import msgspec

    plain = msgspec.to_builtins(record)
    return record if (shown := current().document(plain)) == plain else msgspec.convert(shown, type(record))


def masked_command(words: Sequence[str]) -> str:
    return shlex.join(current().words(words))


def is_same_command(one: "SessionInfo", other: "SessionInfo") -> bool:
    """Whether two sessions ran the same words. Where some are hidden, only equal fingerprints show that."""
    made = [each.provenance for each in (one, other) if each.provenance]
    if any(each.fingerprint for each in made):
        return len(made) == 2 and made[0].fingerprint == made[1].fingerprint
    # A command is kept whole only if nothing in it was hidden, so there the word is the user's own.
    is_whole = HIDDEN not in one.command or (len(made) == 2 and all(each.argv for each in made))
    return is_whole and one.command == other.command
