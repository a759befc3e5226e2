"""A forgiving parser of demangled C++ names, as both the GNU demangler and NVIDIA's write them."""

import re
from dataclasses import dataclass

_MAX_LENGTH = 8192
_MAX_DEPTH = 24

_SPELLINGS = tuple(
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # Where ncu drops namespaces, it drops the bracket before `unnamed` with them.
        (r"(?<!\w)<?unnamed>::", ""),
        (r"\(anonymous namespace\)::|\[abi:\w{1,20}\]| ?\[clone [^\]]{0,40}\]", ""),
        (r"\boperator ?\(\)", "operator"),
        (r"#\d+| \(instance \d+\)", ""),
        (r"\(bool\)0", "false"),
        (r"\(bool\)1", "true"),
        (r"\([\w: ]{1,80}\)(?=-?\d)", ""),
        (r"\b(\d{1,20})u?l{0,2}\b", r"\1"),
        (r"\blong long\b", "long"),
        (r"\bunsigned (?=char|short|int|long)", "u"),
        (r"\b(?:const|signed|volatile|__restrict__|__restrict)\b", ""),
    )
)
_TOKEN = re.compile(r"-?[\w$]+|[<>(),*]")


@dataclass(slots=True)
class Part:
    """One word of a name: `name<arguments>(parameters)`."""

    name: str
    arguments: "list[Path] | None" = None
    parameters: "list[Path] | None" = None


Path = list[Part]
"""The words of a qualified name or a type, in order. A pointer ends in `*`."""


def parse(name: str) -> Path:
    """Takes any text, cut short or unbalanced too. What lies very far in, or very deep, is left out."""
    name = name[:_MAX_LENGTH]
    for pattern, replacement in _SPELLINGS:
        name = pattern.sub(replacement, name)
    outermost: Path = []
    open_lists = [[outermost]]
    for token in _TOKEN.findall(name):
        path = open_lists[-1][-1]
        if token in ("<", "("):
            inner: list[Path] = [[]]
            if path and len(open_lists) <= _MAX_DEPTH:
                if token == "<":
                    path[-1].arguments = inner
                else:
                    path[-1].parameters = inner
            open_lists.append(inner)
        elif token in (">", ")"):
            if len(open_lists) > 1:
                open_lists.pop()
        elif token == ",":
            open_lists[-1].append([])
        else:
            path.append(Part(token))
    return outermost


def mangled_words(name: str) -> tuple[list[str], str | None]:
    """The qualified name in a symbol that no demangler read, and the first class named after it."""
    name = name[:_MAX_LENGTH]
    words, position = _counted_words(name, len(name) - len(name.lstrip("_ZNL")), nested=name.startswith("_ZN"))
    match = re.compile(r"(NS\d?_|IN?|E)(?=[1-9]\d{0,3}[A-Za-z_])").search(name, position)
    return words, _counted_words(name, match.end(), nested="N" in match[1])[0][-1] if match else None


def _counted_words(name: str, position: int, *, nested: bool) -> tuple[list[str], int]:
    words: list[str] = []
    length = re.compile(r"[1-9]\d{0,3}(?=[A-Za-z_])")
    while (nested or not words) and (match := length.match(name, position)):
        position = match.end() + int(match[0])
        words.append(name[match.end() : position])
    return words, position
