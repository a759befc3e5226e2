import ast
import re
from pathlib import Path
from typing import get_args

import pytest

import mage_tui
from mage_tui import errors
from mage_tui.api.sessions import open_session
from mage_tui.errors import Code, MageError
from mage_tui.mcp import tools
from mage_tui.mcp.hints import HINTS, error_text


def test_every_code_is_raised_and_has_a_class_or_a_hint():
    of_classes = {each.code for each in vars(errors).values() if isinstance(each, type) and issubclass(each, MageError)}
    assert of_classes | set(HINTS) == set(get_args(Code))
    files = [each for each in Path(mage_tui.__file__).parent.glob("*/**/*.py") if each.name != "hints.py"]
    texts = [text for each in files if "mage_tui.errors" in (text := each.read_text())]
    words = {node.value for text in texts for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)}
    assert set(HINTS) <= words


def test_hints_name_only_arguments_that_some_tool_has():
    arguments = {name for each in tools.MODULES for name in tools.load(each).schema["properties"]}
    assert set(re.findall(r"`(\w+)`", " ".join(HINTS.values()))) - {"op"} <= arguments
    assert not any("--" in hint or "mage-tui" in hint for hint in HINTS.values())


def test_only_the_hint_changes_and_users_text_stays(tmp_path, monkeypatch):
    monkeypatch.setenv("MAGE_TUI_HOME", str(tmp_path))
    with pytest.raises(MageError) as raised:
        open_session("--ops `mage-tui list` shows")
    problem = "There is no session '--ops `mage-tui list` shows'."
    assert (raised.value.code, raised.value.problem) == ("no_session", problem)
    assert str(raised.value) == f"{problem} `mage-tui list` shows the ids and names."
    assert error_text(raised.value) == f"no_session: {problem} list_sessions shows the ids and names."
    assert error_text(MageError("It is a/--output.", "Check it.")) == "bad_input: It is a/--output. Check it."
