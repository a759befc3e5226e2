import pytest

from mage_tui.agent.describe import Parameter
from mage_tui.agent.scalars import Scalars
from mage_tui.agent.work_parameters import steering_parameters


def kernel(body):
    return f"""module {{
      tt.func public @k(%p: !tt.ptr<i32> loc("p"(#loc)), %a: i32 {{tt.divisibility = 16 : i32}}, %b: i32) {{
        %c = arith.constant 1 : i32
        {body}
        tt.return
      }}
    }}"""


ADDRESS = "%0 = tt.addptr %p, %a : !tt.ptr<i32>, i32\n tt.store %0, %b : !tt.ptr<i32>"
ONLY_A_STEERS = {
    "address": ADDRESS,
    "mask of a store": "%0 = arith.cmpi slt, %c, %a : i32\n tt.store %p, %b, %0 : !tt.ptr<i32>",
    "mask of a load": "%0 = arith.cmpi slt, %c, %a : i32\n %1 = tt.load %p, %0, %b : !tt.ptr<i32>",
    "mask of an atomic": "%0 = arith.cmpi slt, %c, %a : i32\n %1 = tt.atomic_rmw add, acq_rel, gpu, %p, %b, %0",
    "trip count": "scf.for %i = %c to %a step %c : i32 {\n tt.store %p, %b : !tt.ptr<i32>\n }",
    "branch": "%0 = arith.cmpi slt, %c, %a : i32\n scf.if %0 {\n tt.store %p, %b : !tt.ptr<i32>\n }",
    "early return": "%0 = arith.cmpi slt, %c, %a : i32\n cf.cond_br %0, ^bb1, ^bb2\n ^bb1:\n tt.store %p, %b",
    "result of a branch": """%t = arith.constant true
        %0:2 = scf.if %t -> (i32, i32) {
          scf.yield %c, %c : i32, i32
        } else {
          scf.yield %b, %a : i32, i32
        }
        %1 = tt.addptr %p, %0#1 : !tt.ptr<i32>, i32
        tt.store %1, %0#0 : !tt.ptr<i32>""",
    "carried round a loop": """%0:2 = scf.for %i = %c to %c step %c iter_args(%q = %p, %n = %b) -> (!tt.ptr<i32>, i32) {
          tt.store %q, %n : !tt.ptr<i32>
          %1 = tt.addptr %q, %a : !tt.ptr<i32>, i32
          scf.yield %1, %n : !tt.ptr<i32>, i32
        }""",
    "step of a while": """%0:2 = scf.while (%j = %c, %k = %b) : (i32, i32) -> (i32, i32) {
          %1 = arith.cmpi slt, %j, %c : i32
          scf.condition(%1) %k, %j : i32, i32
        } do {
        ^bb0(%j: i32, %k: i32):
          %1 = arith.addi %k, %a : i32
          scf.yield %1, %j : i32, i32
        }""",
    "a random mask": f"""{ADDRESS}
        %1 = arith.sitofp %b : i32 to f32
        %2 = arith.cmpf olt, %1, %1 : f32
        tt.store %p, %c, %2 : !tt.ptr<i32>""",
}


@pytest.mark.parametrize("case", ONLY_A_STEERS)
def test_a_scalar_steers_where_it_changes_the_work_and_not_where_it_is_data(case):
    assert steering_parameters(kernel(ONLY_A_STEERS[case]))[1:] == [True, False]


@pytest.mark.parametrize(
    ("ttir", "changing", "kept"),
    [(kernel(ADDRESS), "a", 1024), (kernel(ADDRESS), "b", 16), (None, "a", 16), ("unreadable", "b", 1024)],
    ids=["steers", "is data", "no TTIR", "unreadable TTIR"],
)
def test_how_many_values_are_told_apart(ttir, changing, kept):
    parameters = [Parameter("p", "i32", "", True), Parameter("a", "i32", "", False), Parameter("b", "i32", "", False)]
    scalars = Scalars(parameters, ttir)
    keys = ((1, 1, 1, (8,), value * (changing == "a"), value * (changing == "b")) for value in range(2000))
    assert next(count for count, key in enumerate(keys) if not scalars.admit(key)) == kept
    assert [item.name for item in scalars.varying] == [changing]
