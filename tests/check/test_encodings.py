import pytest
from check.asking import DOUBLE, verdict_of

from mage_tui.check.task.sources import read_source
from mage_tui.errors import MageError

SAVED = {
    "a BOM": lambda text: text.encode("utf-8-sig"),
    "a coding line": lambda text: f"# coding: latin-1\r\n{text}".encode("latin-1"),
}


@pytest.mark.parametrize("saved", SAVED)
def test_python_is_read_as_python_reads_it(cli, saved):
    cli.write("task.py", DOUBLE)
    helper = "import torch\ndef add(x, word):\n    assert word == 'é' == '\\xe9'\n    return torch.add(x, x)"
    (cli.folder / "helper.py").write_bytes(SAVED[saved](helper))
    (cli.folder / "new.py").write_bytes(SAVED[saved]("from helper import add\ndef double(x): return add(x, 'é')"))
    assert verdict_of(cli, "check", "task.py:double", "new.py", "--no-timing")["passed"]


@pytest.mark.parametrize("data", [b"x = '\xe9'", b"\n\n# \xe9", b"# coding: klingon", b"# coding: hex\n"])
def test_a_file_that_python_cannot_decode_is_refused(tmp_path, data):
    (tmp_path / "new.py").write_bytes(data)
    with pytest.raises(MageError, match="coding"):
        read_source("new.py", tmp_path, "candidate")


@pytest.mark.parametrize(("line", "is_alone"), [("import math, numba", True), ("import far_away", False)])
def test_numba_keeps_its_cache_only_for_a_file_that_imports_nothing_of_the_user_s(tmp_path, line, is_alone):
    (tmp_path / "new.py").write_text(line)
    assert read_source("new.py", tmp_path, "candidate").stands_alone() == is_alone
