"""Reads the TOML that users write: themes, the config and tasks. Whatever is wrong with it raises ValueError."""

import tomllib
from pathlib import Path
from typing import Any

MOST_DEPTH = 32
_TOO_DEEP = f"it is nested deeper than the limit of {MOST_DEPTH} levels"


def parse_toml(text: str) -> dict[str, Any]:
    """The error's text is a clause that can follow the file's name."""
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        raise ValueError(f"it is not valid TOML: {error}") from error
    # Dotted keys nest without recursion in the parser, and would overflow whatever prints or converts the value.
    level: list[Any] = [document]
    for _ in range(MOST_DEPTH):
        inner = (each for outer in level for each in (outer.values() if isinstance(outer, dict) else outer))
        level = [each for each in inner if isinstance(each, dict | list)]
    if level:
        raise ValueError(_TOO_DEEP)
    return document


def read_toml(path: Path) -> dict[str, Any]:
    try:
        # Opening a pipe would wait for ever.
        if path.is_fifo():
            raise ValueError("it is a pipe, not a file")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ValueError(f"it cannot be read ({error.strerror})") from error
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8; save it as that") from error
    return parse_toml(text)
