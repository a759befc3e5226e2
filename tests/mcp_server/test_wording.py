import ast
import re
from functools import cache
from pathlib import Path

import pytest

import mage_tui
from mage_tui.mcp import tools, wording
from mage_tui.mcp.wording import for_tools


@cache
def advice():
    """Every string below the command line and the server that might name a command."""
    files = (each for each in Path(mage_tui.__file__).parent.glob("*/**/*.py"))
    texts = (each.read_text() for each in files if not {"cli", "mcp", "ui"} & set(each.parts[-3:-1]))
    trees = (ast.parse(text) for text in texts if re.search("--[a-z]|`mage-tui|`open`|`--`", text))
    nodes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return "\n".join(node.value for node in nodes if isinstance(node.value, str))


def test_every_phrase_and_option_is_still_in_the_advice():
    assert [each for each in (*wording._PHRASES, *wording._ARGUMENTS) if each not in advice()] == []


def test_every_option_becomes_some_tools_argument():
    arguments = {name for each in tools.MODULES for name in tools.load(each).schema["properties"]}
    assert set(wording._ARGUMENTS.values()) <= arguments


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        (
            "Raise --launch-limit (0 is none), or choose --kernel.",
            "Raise `launch_limit` (0 is none), or choose `kernel`.",
        ),
        (
            "No earlier run of `python a.py --step 3`. Give --python.",
            "No earlier run of `python a.py --step 3`. Give `python`.",
        ),
        ("ncu's --kernel-name is not '--ops', and it's --ops.", "ncu's --kernel-name is not '--ops', and it's `ops`."),
        ("Cannot scan a/--output, a --force/b or a --ops.py.", "Cannot scan a/--output, a --force/b or a --ops.py."),
    ],
)
def test_only_our_own_options_are_renamed(said, meant):
    assert for_tools(said) == meant
