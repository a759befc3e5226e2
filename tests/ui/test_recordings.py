"""The screen on real sessions."""

import re
import shlex

import pytest

from mage_tui import text
from mage_tui.api.export import export
from mage_tui.api.sessions import open_session
from mage_tui.snapshot import Query
from mage_tui.store.history.history import BUNDLED_FOLDER


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """The recording in the current format, which opens without an upgrade."""
    with open_session(BUNDLED_FOLDER / "transformer.mage") as session:
        return export(session, tmp_path_factory.mktemp("recording") / "transformer.mage").path


@pytest.mark.parametrize("keys", ["W", "R j enter", "T + + + w escape"])
async def test_the_flags_in_the_header_give_the_same_report(start, cli, path, keys):
    with open_session(path) as session:
        async with start(session, size=(160, 44), columns=("calls", "total")) as user:
            for key in keys.split():
                await user.press(key)
                await user.waits_for_data()
            await user.sees("x clear")
            flags = shlex.split(re.search("report (.*)  x clear", user.screen)[1])
            shown = user.line_with("│▸").strip("│┃ ").split()[-3:]
    first = cli.report(path, *flags)["kernels"][0]
    assert shown == [text.count(first["calls"]), *text.duration(first["total_us"] * 1e3).split()]


async def test_the_tree_and_the_table_agree_on_an_op_and_both_lead_to_its_kernels(start, path):
    with open_session(path) as session:
        top = session.tree(Query(), "op").children[0]
        name = top.name.removeprefix("aten.")
        async with start(session, size=(120, 30), columns=("total",)) as user:
            await user.press("8", "v", "v")
            await user.sees("[op]", f"▸{name}")
            assert text.duration(top.total_ns) in user.line_with(f"+ {name}")
            await user.press("escape", *"vvvv")
            await user.sees("by op")
            assert text.duration(top.total_ns) in user.line_with(f"│▸{top.name}")
            await user.press("enter")
            await user.sees("Its kernels are listed", f"│▸{top.children[0].name[:20]}")
