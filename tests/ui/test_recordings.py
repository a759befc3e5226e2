"""The screen on real sessions."""

import json
import re
import shlex
import subprocess
import sys

import pytest

from mage_tui import text
from mage_tui.api.sessions import open_session
from mage_tui.store.history.history import BUNDLED_FOLDER


@pytest.mark.parametrize("keys", ["W", "R j enter", "T + + + w escape"])
async def test_the_flags_in_the_header_give_the_same_report(start, keys):
    path = BUNDLED_FOLDER / "transformer.mage"
    with open_session(path) as session:
        async with start(session, size=(160, 44), columns=("calls", "total")) as user:
            for key in keys.split():
                await user.press(key)
                await user.waits_for_data()
            await user.sees("x clear")
            flags = shlex.split(re.search("report (.*)  x clear", user.screen)[1])
            shown = user.line_with("│▸").strip("│┃ ").split()[-3:]
    command = [sys.executable, "-m", "mage_tui", "report", path, "--format", "json", *flags]
    first = json.loads(subprocess.check_output(command))["kernels"][0]
    assert shown == [text.count(first["calls"]), *text.duration(first["total_us"] * 1e3).split()]
