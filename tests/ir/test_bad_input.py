import contextlib
import functools
import math
import os
import random
import re
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

pytest.importorskip("triton")

from ir.compiling import compiled
from ir.launches import CASES

from mage_tui.costs.call_records import Operand
from mage_tui.costs.ir.launch_cost import cost_of
from mage_tui.costs.ir.limits import Budget, Uncountable
from mage_tui.costs.ir.parse import parse
from mage_tui.costs.listing import listing_of
from mage_tui.records import Cost


@pytest.fixture
def add():
    return compiled(CASES["add"].build())


def reason(launch):
    cost = cost_of(launch, budget_s=60)
    assert cost == Cost(note=cost.note)
    return cost.note


@pytest.mark.parametrize("text", ["", "hello", "module {\n}", "}", "\0\n%0 = "])
def test_what_is_not_ttir(add, text):
    assert "could not be read" in reason(replace(add, ttir=text))


def test_ttir_that_is_cut_short(add):
    assert "could not be read" in reason(replace(add, ttir=add.ttir[: add.ttir.index("tt.store")]))


def test_an_op_that_is_not_known_is_named(add):
    assert "tt.prefetch" in reason(replace(add, ttir=add.ttir.replace("tt.store", "tt.prefetch")))
    assert "arith.newf" in reason(replace(add, ttir=add.ttir.replace("arith.addf", "arith.newf")))


def test_operands_that_do_not_fit(add):
    x, y, out, n = add.operands
    stranger = replace(y, shares=("z", 0))
    for operands in [
        (),
        (x, y, out),
        (x, y, out, n, n),
        (x, y, n, out),
        (x, y, out, Operand("n", 0.5)),
        (x, stranger, out, n),
    ]:
        assert "do not match" in reason(replace(add, operands=operands))


def test_an_empty_grid(add):
    assert "empty" in reason(replace(add, grid=(0, 1, 1)))


def damaged(ttir, generator):
    lines = [line for line in ttir.splitlines() if not line.startswith("#loc")]
    at = generator.randrange(len(lines))
    words = re.split(r"(\W)", lines[at])
    match generator.randrange(4):
        case 0:
            del lines[at]
        case 1:
            lines.insert(generator.randrange(len(lines)), lines[at])
        case 2:
            lines[at] = lines[at][: generator.randrange(len(lines[at]))]
        case 3:
            words[generator.randrange(len(words))] = generator.choice(
                [*'{}()"%^:', "0", "-1", "9" * 30, "0xf32", "i999"]
            )
            lines[at] = "".join(words)
    return "\n".join(lines)


def check_agreement(cost):
    assert cost.note
    if cost.source is None:
        assert cost == Cost(note=cost.note)
    else:
        assert 0 <= cost.matmul_flops <= cost.flops < math.inf
        assert cost.requested_bytes is None or 0 <= cost.bytes <= cost.requested_bytes


def test_damaged_ttir_gives_figures_that_agree_or_a_reason():
    generator, sources = random.Random(3), set()
    for name in ("softmax", "matmul", "doubling", "calls", "scans"):
        launch = compiled(CASES[name].build())
        for _ in range(60):
            cost = cost_of(replace(launch, ttir=damaged(launch.ttir, generator)), budget_s=0.1)
            sources.add(cost.source)
            check_agreement(cost)
    assert {None, "exact"} <= sources


@functools.cache
def launch_named(name):
    return compiled(CASES[name].build())


WORDS = [*'{}()<>"%^:,=#@\\\n', "({", "})", " loc(", "//", "%0", "%x:9999", "^bb0", '"7"', "0", "-1", "9" * 5000, "i0"]
WORDS += ["tensor<0xf32>", "!tt.ptr<", "tt.func public", "scf.for", "scf.while", "scf.yield", "cf.br", "tt.return"]
edits = st.tuples(st.integers(0, 1 << 16), st.integers(0, 6), st.sampled_from(WORDS) | st.text(max_size=4))


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)),
    suppress_health_check=list(HealthCheck),
)
@given(st.sampled_from(["softmax", "matmul", "doubling", "calls", "scans"]), st.lists(edits, min_size=1, max_size=4))
def test_the_parser_reads_or_refuses_any_text(name, changes):
    launch = launch_named(name)
    words = re.split(r"(\s|[,<>()])", re.sub(r"(?m)^#loc.*\n| loc\(#loc\d*\)", "", launch.ttir))
    for at, count, word in changes:
        words[at % len(words) : at % len(words) + count] = [word]
    ttir = "".join(words)
    with contextlib.suppress(Uncountable):
        assert parse(ttir, Budget(60)).kernel.name == "tt.func"
    check_agreement(cost_of(replace(launch, ttir=ttir), budget_s=0.1))
    # Unlike costs, listings are made in the recorder itself.
    listing = listing_of("ttir", ttir, "kernels.py")
    assert len(listing.source_lines) in (0, len(listing.text.split("\n")))
