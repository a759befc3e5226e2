"""The cost of one launch of a Triton kernel."""

from collections import OrderedDict

import numpy as np

from mage_tui.costs.call_records import TritonLaunch
from mage_tui.costs.ir.accesses import Program, Tracer
from mage_tui.costs.ir.flops import Work
from mage_tui.costs.ir.limits import Budget, TooLarge, Uncountable, listed
from mage_tui.costs.ir.memory import bind
from mage_tui.costs.ir.parse import parse
from mage_tui.costs.ir.traffic import Tally, heaviest_strided
from mage_tui.records import Cost

MOST_KEPT_CHARACTERS = 4 << 20
"""Of the TTIR whose parses are kept."""

_programs: OrderedDict[str, Program] = OrderedDict()


def cost_of(launch: TritonLaunch, *, budget_s: float = 1.0) -> Cost:
    """Never raises. `budget_s` is CPU time; what does not fit in it becomes a bound, or unknown."""
    try:
        with np.errstate(all="ignore"):
            return _count(launch, Budget(budget_s))
    except Uncountable as reason:
        return Cost(note=str(reason))
    except (MemoryError, RecursionError, TooLarge):
        return Cost(note="Its indexing is too complex to be counted.")
    except Exception as error:
        return Cost(note=f"Its TTIR could not be followed ({type(error).__name__}).")


def _program_of(ttir: str, budget: Budget) -> Program:
    if ttir not in _programs:
        program = Program(parse(ttir, budget))
        while _programs and sum(map(len, _programs)) + len(ttir) > MOST_KEPT_CHARACTERS:
            _programs.popitem(last=False)
        _programs[ttir] = program
    _programs.move_to_end(ttir)
    return _programs[ttir]


def _count(launch: TritonLaunch, budget: Budget) -> Cost:
    if len(launch.grid) != 3 or min(launch.grid) < 1:
        raise Uncountable("Its grid is empty, so nothing ran.")
    program = _program_of(launch.ttir, budget)
    kernel = program.module.kernel
    tracer = Tracer(program, launch.grid, budget)
    tracer.call(kernel, bind(kernel.types, launch.operands))

    tally, work = Tally(budget), Work()
    for scope, once in tracer.work.items():
        if runs := tally.runs(scope):
            work.add(once, runs)
    if work.is_bound:
        tally.flop_doubts.add("a branch that is taken element by element")
    touches = []
    for access in tracer.accesses:
        budget.check()
        if (touch := tally.touch(access)).requested_bytes:
            touches.append(touch)
    distinct = tally.distinct_bytes(touches)
    requested = sum(touch.requested_bytes * (2 if touch.access.effect == "update" else 1) for touch in touches)
    repeats_unknown = any(touch.access.scope.open_loops for touch in touches)
    return Cost(
        flops=float(sum(work.by_type.values())),
        bytes=float(distinct),
        source="upper_bound" if tally.flop_doubts or tally.byte_doubts else "exact",
        note=" ".join([_account(tally), *sorted(work.remarks)[:1]]),
        flops_by_type=tuple((label, float(count)) for label, count in work.by_type.most_common()),
        matmul_flops=float(work.matmul),
        requested_bytes=None if repeats_unknown else float(requested),
        strided=heaviest_strided(touches, budget),
    )


def _account(tally: Tally) -> str:
    if tally.flop_doubts and tally.byte_doubts:
        return f"FLOPs and bytes are upper bounds, as they depend on {listed(tally.flop_doubts | tally.byte_doubts)}."
    if tally.flop_doubts:
        return f"The bytes are exact; the FLOPs are an upper bound, as they depend on {listed(tally.flop_doubts)}."
    if tally.byte_doubts:
        return f"The FLOPs are exact; the bytes are an upper bound, as they depend on {listed(tally.byte_doubts)}."
    return "Counted from the kernel's IR, for this grid and these arguments."
