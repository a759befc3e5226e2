import pytest
from hypothesis import given
from hypothesis import strategies as st

from mage_tui.costs.listing import listing_of

TTIR = """#loc = loc("/home/me/k (1).py":9:0)
#loc9 = loc("x"(#loc))
module {
  tt.func public @k(%x: f32 {tt.divisibility = 16 : i32} loc("x"(#loc)), %y: i1 loc("/home/me/k (1).py":9:0)) {
    %0 = arith.constant 1 : i32 loc(#loc1)
    scf.if %y {
      tt.print " loc(here) \\" (" : %x : f32 loc(#loc2)
    } else {
      %1 = tt.extern_elementwise %x {libpath = "/opt/libdevice.bc"} : f32 loc(#loc7)
    } loc(#loc3)
    %2 = ttg.local_alloc(%x) loc(#loc4)
  } loc(#loc)
} loc(#loc)
#loc1 = loc(unknown)
#loc2 = loc("/home/me/k (1).py":12:4)
#loc3 = loc("/home/me/k (1).py":11:4)
#loc4 = loc("/lib/standard.py":290:36)
#loc5 = loc("/home/me/k (1).py":5:1)
#loc6 = loc(callsite(#loc5 at "/home/me/k (1).py":14:2))
#loc7 = loc("total"(callsite(#loc4 at #loc6)))
"""

PTX = """.global .align 1 .b8 assertFile_0[3] = {47, 104, 111};
.visible .entry k()
{
	.loc	2 9 0                           // k.py:9:0
$L__func_begin0:
	mov.u32 	%r1, %tid.x;
	.loc	1 263 15                        // standard.py:263:15 @[ k.py:5:32 @[ k.py:20:27 ] ]
$L__tmp0:
	add.f32 	%r2, %r1, %r1;
	.loc	2 21 3
	.loc	2 5 23, function_name $L__info_string0, inlined_at 2 21 3 // k.py:5:23
	.loc	1 314 12, function_name $L__info_string0, inlined_at 2 5 23 // standard.py:314:12
	mul.f32 	%r3, %r2, %r2;
	.loc	1 40 2
$L__BB0_1:
	.local .b8 depot[8];
	.loc	2 22 2
	// begin inline asm
	.loc	2 23 2
	membar.gl;
	// end inline asm
	ret;
$L__func_end0:
}
	.file	1 "/lib/standard.py"
	.file	2 "/home/me/k.py"
	.section	.debug_info
	{
.b8 47                                  // DW_AT_comp_dir
	}
	.section	.debug_macinfo	{	}
"""


def lines(listing):
    return list(zip(listing.source_lines, map(str.strip, listing.text.split("\n")), strict=True))


@pytest.mark.parametrize("file", ["/home/me/k (1).py", "<torch.compile>", None])
def test_ttir_loses_its_locations_and_inlined_code_goes_to_its_call(file):
    assert lines(listing_of("ttir", TTIR, file)) == [
        (9, "module {"),
        (9, "tt.func public @k(%x: f32 {tt.divisibility = 16 : i32}, %y: i1) {"),
        (0, "%0 = arith.constant 1 : i32"),
        (11, "scf.if %y {"),
        (12, 'tt.print " loc(here) \\" (" : %x : f32'),
        (0, "} else {"),
        (14, '%1 = tt.extern_elementwise %x {libpath = ""} : f32'),
        (11, "}"),
        (0, "%2 = ttg.local_alloc(%x)"),
        (9, "}"),
        (9, "}"),
    ]


@pytest.mark.parametrize("file", ["/home/me/k.py", "/moved/k.py", None])
def test_ptx_loses_its_debugging_information_in_either_style(file):
    assert lines(listing_of("ptx", PTX, file)) == [
        (0, ".global .align 1 .b8 assertFile_0[3] = {...};"),
        (0, ".visible .entry k()"),
        (0, "{"),
        (9, "mov.u32 \t%r1, %tid.x;"),
        (20, "add.f32 \t%r2, %r1, %r1;"),
        (21, "mul.f32 \t%r3, %r2, %r2;"),
        (0, "$L__BB0_1:"),
        (0, ".local .b8 depot[8];"),
        (22, "// begin inline asm"),
        (22, "membar.gl;"),
        (22, "// end inline asm"),
        (22, "ret;"),
        (0, "}"),
    ]


@given(st.sampled_from([("ttir", TTIR), ("ptx", PTX)]), st.integers(0, 900), st.integers(0, 900), st.text(max_size=9))
def test_damaged_code_still_gives_a_number_for_each_line(sample, start, end, inserted):
    language, text = sample
    listing = listing_of(language, text[:start] + inserted + text[end:], None)
    assert len(listing.source_lines) == len(listing.text.splitlines())
