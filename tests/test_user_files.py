"""Files that users write, however they are broken, give an error that names them."""

import os

import pytest

from mage_tui.devices import calibration
from mage_tui.errors import MageError
from mage_tui.records import Device
from mage_tui.ui.config_file import load_config
from mage_tui.ui.theme.theme_files import check_theme

BROKEN = {
    "arrays": ("dark = " + "[" * 5000 + "]" * 5000, "nested deeper"),
    "tables": ("dark = " + "{a = " * 5000 + "1" + "}" * 5000, "nested deeper"),
    "dotted keys": ("extends" + ".a" * 1500 + " = 1", "nested deeper"),
    "digits": ("dark = " + "9" * 5000, "not valid TOML"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_theme_stops_only_those_who_choose_it(tmp_path, name):
    content, problem = BROKEN[name]
    (path := tmp_path / "mine.toml").write_text(content)
    assert check_theme("dark", tmp_path).name == "dark"
    with pytest.raises(MageError, match=f"mine.toml: it is {problem}"):
        check_theme("mine", tmp_path)
    with pytest.raises(MageError, match=f"mine.toml: it is {problem}"):
        load_config(path, tmp_path)


def test_a_pipe_among_the_themes_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "pipe.toml")
    with pytest.raises(MageError, match="is a pipe"):
        check_theme("pipe", tmp_path)


def test_a_calibration_may_have_a_byte_order_mark_but_not_endless_nesting(tmp_path, monkeypatch):
    monkeypatch.setenv("MAGE_TUI_HOME", str(tmp_path))
    path = calibration.path_for("GPU")
    path.parent.mkdir(parents=True)
    fields = '"card": "GPU", "sm_count": 1, "measured_at": 1, '
    fields += '"roofs": {"dram_bytes_per_s": 5, "compute": [], "origin": "measured"}'
    path.write_text(f"{{{fields}}}", encoding="utf-8-sig")
    assert calibration.measured_roofs(Device(name="GPU")).dram_bytes_per_s == 5
    path.write_text(f'{{"notes": {"[" * 30_000}{"]" * 30_000}, {fields}}}')
    assert calibration.measured_roofs(Device(name="GPU")) is None
    assert [each for each, _ in calibration.damaged_files()] == [path]
