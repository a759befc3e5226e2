import shutil
from functools import partial

import pytest
from share.made import command, write_hostile

from mage_tui.store.history.history import BUNDLED_FOLDER


@pytest.fixture
def report(tmp_path):
    return partial(command, tmp_path, "report")


@pytest.fixture
def export(tmp_path):
    return partial(command, tmp_path, "export")


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    return write_hostile(tmp_path_factory.mktemp("hostile") / "hostile.mage")


@pytest.fixture
def run_file(tmp_path):
    return shutil.copy(BUNDLED_FOLDER / "three_mistakes.mage", tmp_path / "run.mage")
