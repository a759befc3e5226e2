"""The tutorial's measurements are those of the sessions that come with it."""

import json
import re

from driving import TESTS
from terminal import Terminal

FOLDER = TESTS.parent / "examples/tutorial"
PAGE = (TESTS.parent / "docs/tutorial.md").read_text()


def test_the_top_finding_names_the_norms_lines_and_its_potential_saving_covers_the_speed_up(cli):
    before, after = (
        json.loads(cli("report", FOLDER / name, "--format", "json").stdout) for name in ("before.mage", "after.mage")
    )
    top = before["findings"][0]
    first, last = map(int, re.search(r"At train.py:(\d+)-(\d+),", top["evidence"]).groups())
    assert "".join((FOLDER / "train.py").read_text().splitlines(True)[first - 2 : last]) in PAGE
    assert all(piece in PAGE for piece in (top["title"], f"train.py:{first}-{last}"))
    assert "mage_tui.rmsnorm" in top["advice"]
    assert 0.8 < (before["analysed_us"] - after["analysed_us"]) / top["at_stake_us"] <= 1
    assert ["mage_tui.rope" in each["advice"] for each in after["findings"]] == [True]


def test_the_comparison_is_as_shown_and_its_verdict_stays_on_a_small_terminal(cli):
    with Terminal(cli, "diff", FOLDER / "before.mage", FOLDER / "after.mage", size=(80, 24)) as terminal:
        _, printed = terminal.finish()
        assert "Faster: step time" in terminal.text()
    shown = re.search(r"```\n(Faster.*?)```", PAGE, re.S)[1].splitlines()
    assert set(shown) - {"…"} <= set(printed.splitlines())
