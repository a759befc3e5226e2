"""Masks a program's output, which comes in pieces that may end anywhere."""

import re

from mage_tui.masking.finding import KEY_BEGINS
from mage_tui.masking.masker import Masker, hide, with_escapes, without_escapes

CONTEXT = 512
"""Characters that are remembered once shown, since they may name a secret that is yet to come."""
MOST_HELD = 10_000
_CONTINUATIONS = ("A1" * 20 + "@host", ".".join(["A1" * 20] * 3))
"""If the text would end in a secret with one of these added, its end may be the start of one."""


class MaskedStream:
    """Gives text back at once, except for an end that may be the start of a secret. `shown` is what came before."""

    def __init__(self, masker: Masker, shown: bytes = b"") -> None:
        self._masker = masker
        # Latin-1 gives each byte one character, so what is no UTF-8, or half a character, passes unchanged.
        self._context = shown[-CONTEXT:].decode("latin-1")
        self._held = ""

    @property
    def held_bytes(self) -> int:
        return len(self._held)

    def feed(self, data: bytes, *, last: bool = False) -> bytes:
        """The masked text that is ready. With `last`, nothing is held back."""
        text, first = self._context + self._held + data.decode("latin-1"), len(self._context)
        spans = self._masker.spans(text)
        cut = len(text) if last else self._undecided_from(text)
        cut = max(first, next((start for start, end in spans[-9:] if start < cut < end), cut))
        if len(text) - cut > MOST_HELD:
            cut = len(text)
        self._context, self._held = text[max(0, cut - CONTEXT) : cut], text[cut:]
        ready = [(max(start, first) - first, end - first) for start, end in spans if first < end <= cut]
        return hide(text[first:cut], ready).encode("latin-1")

    def _undecided_from(self, text: str) -> int:
        """Where the end of the text starts to depend on what follows."""
        key = text.rfind(KEY_BEGINS, -MOST_HELD)
        offset = key if key >= 0 else max(text.rfind("\n") + 1, len(text) - MOST_HELD)
        tail = text[offset:]
        plain = without_escapes(tail)
        if not plain:
            return len(text)
        starts = [start for value in self._masker.spellings if (start := _start_of_prefix(plain, value)) is not None]
        for more in ("", *_CONTINUATIONS):
            reaching = (start for start, end in self._masker.spans(plain + more) if start < len(plain) <= end)
            # A port or a progress bar's last digit would otherwise wait for the next line.
            starts += [start for start in reaching if not (more and re.fullmatch(r"[\d.]+", plain[start:]))]
        return offset + with_escapes(tail, [(min(starts), len(plain))])[0][0] if starts else len(text)


def _start_of_prefix(text: str, value: str) -> int | None:
    """Finds where `text` ends with a prefix of `value`. A few letters within a word count as coincidence."""
    start = max(0, len(text) - len(value))
    while (start := text.find(value[0], start)) >= 0:
        if value.startswith(text[start:]) and (len(text) - start >= 4 or not text[start - 1 : start].isalnum()):
            return start
        start += 1
    return None
