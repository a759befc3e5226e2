"""What a tool is: a function from typed arguments to an answer."""

import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Generic, Literal, TypeVar, get_type_hints

import msgspec

from mage_tui.errors import MageError, NotFound
from mage_tui.mcp.answers import Fields, Shape, clipped
from mage_tui.mcp.arguments import Arguments

Effect = Literal["reads", "writes", "runs code"]
Given = TypeVar("Given", bound=Arguments)


@dataclass(frozen=True)
class Call:
    progress: Callable[[str], None]
    cancelled: threading.Event


@dataclass(frozen=True)
class Tool(Generic[Given]):
    answer: Callable[[Given, Call], Fields]
    effect: Effect
    heeds_cancelling: bool
    """It watches `Call.cancelled` and ends its own processes. Other tools are interrupted."""
    gives: Shape = field(default_factory=dict)

    @property
    def description(self) -> str:
        warning = " Runs code with the user's rights." * (self.effect == "runs code")
        return " ".join((inspect.getdoc(self.answer) or "").split()) + warning

    @property
    def schema(self) -> Fields:
        """Builds the JSON schema without references or unions with null, which some clients refuse."""
        (definition,) = msgspec.json.schema(self._type)["$defs"].values()
        properties = {name: _plain(each) for name, each in definition["properties"].items()}
        return {key: definition[key] for key in ("type", "required", "additionalProperties")} | {
            "properties": properties
        }

    def parse(self, arguments: Fields) -> Given:
        known = self._type.__struct_fields__
        for name in sorted(arguments.keys() - set(known)):
            hint = "".join(f" Is it {each!r}?" for each in get_close_matches(name, known, 1))
            raise NotFound(f"There is no argument {name!r}.{hint} This tool takes: {', '.join(known)}.")
        if _holds_nul(arguments):
            raise MageError("An argument holds a NUL character, which no path, name or command can.")
        try:
            # Models often send null for what they mean to leave out.
            return msgspec.convert({name: value for name, value in arguments.items() if value is not None}, self._type)
        except msgspec.ValidationError as error:
            problem, _, place = str(error).rstrip("`").partition(" - at `$.")
            choices = self.schema["properties"].get(place, {}).get("enum")
            advice = f" Choose from: {', '.join(choices)}." if choices else ""
            message = f"Bad `{place}`: {problem}.{advice}" if place else f"{error}."
            raise MageError(clipped(message, 500) or "") from error

    @property
    def _type(self) -> type[Given]:
        found: type[Given] = get_type_hints(self.answer)["given"]
        return found


def tool(
    effect: Effect, *, heeds_cancelling: bool = False, gives: Shape | None = None
) -> Callable[[Callable[[Given, Call], Fields]], Tool[Given]]:
    """The function's docstring is what the model reads."""
    return lambda answer: Tool(answer, effect, heeds_cancelling, gives or {})


def _plain(schema: dict[str, Any]) -> Fields:
    options = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    if len(options) == 1:
        schema = options[0] | {key: value for key, value in schema.items() if key != "anyOf"}
    if "enum" in schema:
        schema = {"type": "string", **schema}
    return {key: value for key, value in schema.items() if key != "default" or value}


def _holds_nul(value: object) -> bool:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    return any(map(_holds_nul, value)) if isinstance(value, list) else isinstance(value, str) and "\0" in value
