"""Replaces secrets in text and in records: those that `find` recognises, and values that are known to be secret."""

import functools
import itertools
import json
import os
import re
import shlex
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mage_tui.masking.finding import Span, find
from mage_tui.masking.names import HIDDEN, is_made_up, is_secret, kind_of, words_of

SHORTEST_KNOWN = 4
SHORTEST_ANYWHERE = 8
"""A known value that is shorter is hidden only where it is a whole word."""
TELLING_START = 16
LONGEST_CACHED = 400
ESCAPE = r"\x1b(?:\[[0-?]{0,64}+[ -/]{0,4}+(?:[@-~]|\Z)|\(B|\Z)"
"""A colour or cursor code, or the start of one at the end of the text."""
_OURS = words_of(
    "id parent session status clock kind compiler language backend source dtype code uuid origin outcome cause ending "
    "bound live_folder sha256 fingerprint flops_by_type compute throttle_reasons"
)
"""Fields that hold our own ids and terms. Known values stay there, or the password `triton` would damage a record."""


class Masker:
    """`known` are values to hide wherever they appear."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self.known = frozenset(known)
        self.spellings = sorted({each for value in self.known for each in _spellings(value)})
        self._short_text = functools.lru_cache(maxsize=8192)(self._text)

    def knowing(self, values: Iterable[str]) -> "Masker":
        return self if (known := self.known.union(values)) == self.known else Masker(known)

    def spans(self, text: str) -> list[Span]:
        """Returns the spans of secrets, sorted and disjoint. Colour codes within a secret do not hide it."""
        plain = without_escapes(text)
        spans: list[Span] = []
        for start, end in sorted([*find(plain), *self._known_in(plain)]):
            if spans and start <= spans[-1][1]:
                spans[-1] = spans[-1][0], max(end, spans[-1][1])
            else:
                spans.append((start, end))
        return with_escapes(text, spans) if spans and len(plain) < len(text) else spans

    def text(self, text: str) -> str:
        return self._short_text(text) if len(text) <= LONGEST_CACHED else self._text(text)

    def words(self, words: Sequence[str]) -> list[str]:
        """Masks the words of a command. What is hidden in one is hidden in the others too."""
        masker = self.knowing(secrets_in(words))
        return [masker.text(hide(word, spans)) for word, spans in zip(words, _spans_by_word(words), strict=True)]

    def command(self, command: str) -> str:
        """Masks a command that `shlex.join` wrote, and keeps it one that `shlex.split` reads."""
        words = split(command)
        if words is None:
            return self.text(command)
        return command if (shown := self.words(words)) == words else shlex.join(shown)

    def value(self, value: Any, name: str | None = None) -> Any:
        """Masks all text in what JSON can hold. A key names its value, as does the first of a pair."""
        if self.known and name in _OURS and not isinstance(value, dict):
            return _KNOWING_NOTHING.value(value)
        if isinstance(value, str):
            return self.command(value) if name == "command" else self._named(name, value)
        if isinstance(value, dict):
            return {
                key: self._named(value.get("name"), each)
                if key in ("value", "default") and isinstance(each, str)
                else each and self.value(each, key)
                for key, each in value.items()
            }
        if not isinstance(value, (list, tuple)):
            return value
        if name == "argv":
            # With a word missing it would run something else.
            return value if self.words(list(map(str, value))) == list(value) else ()
        if len(value) == 2 and isinstance(value[0], str) and value[0].isidentifier() and isinstance(value[1], str):
            items: list[Any] = [self.text(value[0]), self._named(value[0], value[1])]
        else:
            items = [each if type(each) is int else self.value(each) for each in value]
        return items if isinstance(value, list) else tuple(items)

    def document(self, value: Any, name: str | None = None) -> Any:
        """Like `value`, but what is hidden in one place is hidden in all: an error and its traceback may share it."""
        if (shown := self.value(value, name)) == value:
            return shown
        found = {text[start:end] for text in _texts(value) for start, end in find(text)}
        return self.knowing(each for each in found if _is_distinctive(each) and is_made_up(each)).value(value, name)

    def _named(self, name: object, value: str) -> str:
        # A compilation's pointers are described by their types, such as `*fp32`.
        if isinstance(name, str) and kind_of(name) and not value.startswith("*"):
            return HIDDEN if is_secret(name, value.strip("'\""), is_setting=False) else self.text(value)
        return self.text(value)

    def _text(self, text: str) -> str:
        return hide(text, self.spans(text))

    def _known_in(self, text: str) -> Iterator[Span]:
        for value in self.spellings:
            # A long value is known by its start, since the text may have been cut short before it came here.
            head = value if "/" in value[:TELLING_START] else value[:TELLING_START]
            if head not in text:
                continue
            pattern = re.escape(head)
            if len(value) < SHORTEST_ANYWHERE:
                pattern += rf"(?<![^\W_]{pattern})(?<!\d\.{pattern})(?![^\W_]|\.\d)"
            for start in (found.start() for found in re.finditer(pattern, text)):
                length = len(head)
                while length < len(value) and text.startswith(value[length], start + length):
                    length += 1
                yield start, start + length


def hide(text: str, spans: Iterable[Span]) -> str:
    """Colour codes and line ends within a secret stay, so that later colours and line numbers are right."""
    pieces, position = [], 0
    for start, end in spans:
        pieces += [text[position:start], HIDDEN, *re.findall(rf"{ESCAPE}|\r?\n", text[start:end])]
        position = end
    return "".join([*pieces, text[position:]])


def without_escapes(text: str) -> str:
    return re.sub(ESCAPE, "", text) if "\x1b" in text else text


def with_escapes(text: str, spans: Iterable[Span]) -> list[Span]:
    """Turns spans of `without_escapes(text)` into those of `text`."""
    codes = [found.span() for found in re.finditer(ESCAPE, text)]
    removed = list(itertools.accumulate((end - start for start, end in codes), initial=0))
    places = [start - before for (start, _), before in zip(codes, removed, strict=False)]
    return [
        (start + removed[bisect_right(places, start)], end + removed[bisect_right(places, end - 1)])
        for start, end in spans
    ]


def split(command: str) -> list[str] | None:
    try:
        return shlex.split(command)
    except ValueError:
        return None


def secrets_in(words: Sequence[str]) -> tuple[str, ...]:
    """The values that are hidden in a command, and the parts of them that a program may print alone."""
    found = []
    for word, spans in zip(words, _spans_by_word(words), strict=True):
        for value in (word[start:end] for start, end in (*spans, *find(word))):
            parts = re.findall(r"[^\s@;=]+(?=[\s@;]|$)", value)
            found += [value, *(part for part in parts if _is_distinctive(part) and not part.isalpha())]
    return tuple(value for value in dict.fromkeys(found) if HIDDEN not in value)


def secrets_of_environment() -> Iterator[str]:
    for name, value in os.environ.items():
        if kind_of(name) and _is_distinctive(value) and is_secret(name, value, is_setting=True):
            if not os.path.exists(value):
                yield value
        elif "://" in value and ("@" in value or "?" in value):
            yield from filter(_is_distinctive, (value[start:end] for start, end in find(value)))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _is_distinctive(value: str) -> bool:
    """Whether it can be hidden everywhere without taking ordinary words and numbers with it."""
    return len(value) >= SHORTEST_ANYWHERE or (len(value) >= 6 and not value.isalpha() and not value.isdigit())


def _spans_by_word(words: Sequence[str]) -> Iterator[list[Span]]:
    """The secrets that only a command's words reveal. Here the end of a value is known, whatever it holds."""
    for place, word in enumerate(words):
        before, earlier = words[place - 1] if place else "", words[: max(0, place - 1)]
        name, equals, value = word.partition("=")
        is_script = before.startswith("-") and before.endswith("c") and len(before) <= 3
        if _is_name(before) and before.startswith("-") and not word.startswith("--") and _is_given(before, word):
            yield [(0, len(word))]
        elif equals and _is_name(name) and not is_script and _is_given(name, value):
            yield [(len(name) + 1, len(word))]
        elif before == "-p" and ("login" in earlier or earlier[-1:] == ["sshpass"]):
            yield [(0, len(word))]
        elif before in ("-u", "--user") and "curl" in earlier and ":" in word[:-1]:
            yield [(word.index(":") + 1, len(word))]
        elif "login" in words[:place] and "wandb" in earlier and re.fullmatch(r"\w[\w-]{19,}", word):
            yield [(0, len(word))]
        else:
            yield []


def _is_name(word: str) -> bool:
    return kind_of(word) is not None and re.fullmatch(r"[\w.+~/-]+", word) is not None


def _is_given(name: str, value: str) -> bool:
    """In `--key value`, the name alone is too vague; in `--use-auth-token -v`, nothing is given."""
    return is_secret(name, value, is_setting=True) and not re.fullmatch(r"-[A-Za-z]", value)


def _spellings(value: str) -> set[str]:
    """Lists the ways a program may print a value: quoted, in JSON, in a URL, or as bytes read one by one."""
    forms = {value, *(line for line in value.splitlines() if len(line) >= 16 and not line.startswith("-----"))}
    if not (value.isascii() and value.replace("_", "").replace("-", "").isalnum()):
        from urllib.parse import quote, unquote

        forms |= {repr(value)[1:-1], json.dumps(value)[1:-1], quote(os.fsencode(value), safe=""), unquote(value)}
        forms.add(shlex.quote(value).removeprefix("'").removesuffix("'"))
        forms |= {os.fsencode(form).decode("latin-1") for form in forms}
    return {form for form in forms if len(form) >= SHORTEST_KNOWN and form not in HIDDEN}


_KNOWING_NOTHING = Masker()
