"""How the screen looks. After a deliberate change: pytest tests/ui/test_snapshots.py --snapshot-update"""

import pytest
from ui.explained import ExplainedView
from ui.fakes import FakeView
from ui.surveyed import GROWING, SurveyedView
from ui.user import User

pytestmark = pytest.mark.slow

SMALL, LARGE = (80, 24), (230, 55)
SCENES = {
    "large": (LARGE, "dark", [], "power cap"),
    "small": (SMALL, "dark", [], "power cap"),
    "roofline_light": (SMALL, "light", ["3", "j"], "▸ flash_attention"),
    "details_ansi": (SMALL, "ansi", ["enter"], "a_ptr"),
    "history": (SMALL, "dark", ["h"], "d4e5f6.mage"),
}
EXPLAINED_SCENES = {
    "overview": ((160, 44), "dark", ["f"], "Long idle gaps"),
    "findings": (SMALL, "dark", ["5", "j"], "x_ptr is read"),
    "steps_light": (SMALL, "light", ["6"], "each step runs"),
    "timeline": (SMALL, "dark", ["5", "enter"], "░ 2.40 ms ░"),
    "code_light": (SMALL, "light", ["enter", "l", "j"], "2 from line 44"),
}
SURVEYED_SCENES = {
    "step": (SMALL, "dark", [], "full in 40 steps"),
    "tree": (SMALL, "dark", ["8", "enter"], "▸model"),
    "memory_light": (SMALL, "light", ["m"], "step 20"),
}


def compare(snap_compare, make_app, size, theme, keys, landmark, view=FakeView):
    async def arrive(pilot):
        user = User(pilot)
        await user.waits_for_data()
        await user.until(lambda: pilot.app.screen.poller.analysis_now)
        for key in keys:
            await user.press(key)
            await user.waits_for_data()
        await user.sees(landmark)

    return snap_compare(make_app(view(), theme=theme, poll_interval_s=60), terminal_size=size, run_before=arrive)


@pytest.mark.parametrize("scene", SCENES)
def test_scene(snap_compare, make_app, scene):
    assert compare(snap_compare, make_app, *SCENES[scene])


@pytest.mark.parametrize("scene", EXPLAINED_SCENES)
def test_explained_scene(snap_compare, make_app, scene):
    assert compare(snap_compare, make_app, *EXPLAINED_SCENES[scene], view=lambda: ExplainedView().end())


@pytest.mark.parametrize("scene", SURVEYED_SCENES)
def test_surveyed_scene(snap_compare, make_app, scene):
    assert compare(snap_compare, make_app, *SURVEYED_SCENES[scene], view=lambda: SurveyedView(GROWING).end())


def test_ascii(snap_compare, make_app, monkeypatch):
    monkeypatch.setenv("MAGE_TUI_ASCII", "1")
    assert compare(snap_compare, make_app, SMALL, "ansi", ["3"], "DRAM 3.35")
