"""ncu's CSV, as ncu writes it in other versions and locales, and as spreadsheets save it."""

import csv
import io
import re

import pytest
from driving import kernel
from importers.traces import public
from nsight.tools import DETAILS, MATMUL, RAW, SOFTMAX, imported

from mage_tui.backends.ncu import metrics_for
from mage_tui.errors import MageError
from mage_tui.importers.ncu.ncu_csv import parse, recognises
from mage_tui.importers.ncu.ncu_metrics import DURATION, counters_of, known_name
from mage_tui.importers.registry import HEAD_BYTES
from mage_tui.snapshot import Query

FACTS = '"ID","Process ID","Process Name","Host Name","Kernel Name"'
STALLS = ("barrier", "drain", "membar", "misc", "selected", "sleeping", "wait", "gmma", "imc_miss", "long_scoreboard")


@pytest.fixture
def launches(tmp_path):
    def read(data):
        path = tmp_path / "profile.csv"
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return parse(path, path.name, lambda _: None).launches

    return read


def details_page(*metrics):
    rows = (f'"0","1","app","host","k","S","{name}","{unit}","{value}"\n' for name, unit, value in metrics)
    return f'{FACTS},"Section Name","Metric Name","Metric Unit","Metric Value"\n' + "".join(rows)


def rewritten(text, number=lambda cell: cell, **dialect):
    output = io.StringIO()
    rows = list(csv.reader(io.StringIO(text)))
    csv.writer(output, **dialect).writerows(
        row[:11] + [number(cell) if re.fullmatch("[0-9,.]+", cell) else cell for cell in row[11:]] for row in rows
    )
    return output.getvalue()


def test_the_raw_page_gives_times_costs_and_counters(cli):
    report = cli.report(RAW)
    assert (report["session"]["clock"], report["session"]["busy_share"], report["steps"]) == ("ncu", None, None)
    assert [each["calls"] for each in report["kernels"]] == [3, 3, 3]
    assert sum(each["total_us"] for each in report["kernels"]) == pytest.approx(1193.280, abs=1e-6)
    matmul, scale_add = kernel(report, MATMUL), kernel(report, "scale_add")
    assert (matmul["flops_by_type"], matmul["cost_source"]) == ({"bf16 tensor": 2 * 4096**3}, "counters")
    assert (matmul["bound"], scale_add["bound"]) == ("compute", "memory")
    assert scale_add["flops"] == pytest.approx(2 << 25, rel=1e-4)
    assert scale_add["counters"]["dram_read_bytes"] == pytest.approx(8 << 25, rel=1e-4)
    assert scale_add["counters"]["achieved_occupancy"] == pytest.approx(0.82, abs=0.005)
    assert (scale_add["counters"]["l2_hit_rate"], scale_add["counters"]["stalls"]) == (None, None)
    assert matmul["variants"][0]["counters"] == matmul["counters"]
    assert any("do not compare these times" in note for note in report["notes"])


def test_the_details_page_knows_less_and_says_so(tmp_path):
    with imported(DETAILS, tmp_path) as session:
        snapshot = session.snapshot()
    assert (snapshot.session.calls, snapshot.session.total_ns) == (9, 1_193_290)
    matmul = snapshot.rows[0]
    assert (matmul.grid, matmul.registers, matmul.cost.flops) == ((2, 66, 1), 168, None)
    assert matmul.cost.bytes == pytest.approx(131_956_395, rel=1e-4)
    assert ["rounded" in snapshot.notes[0], "does not name the GPU" in snapshot.notes[1]] == [True, True]


def test_no_timeline_is_made_up(tmp_path):
    with imported(RAW, tmp_path) as session:
        analysis, timeline = session.analysis(), session.timeline(Query(), None, 80)
        assert {row.trend for row in session.snapshot().rows} == {()}
    assert [(each.rule, each.kernel, each.window_ns) for each in analysis.findings] == [("below-roof", SOFTMAX, None)]
    assert "ncu measured SM throughput at 75% of peak" in analysis.findings[0].evidence
    assert "in 3 calls" in analysis.findings[0].evidence
    assert (timeline.lanes, timeline.busy_share, "no timeline" in timeline.note) == ((), None, True)


@pytest.mark.parametrize(
    ("name", "calls", "total_ns", "grid"),
    [("gtx1080_raw_old_with_stdout.txt", 3, 8160, 1), ("gtx1080_raw_2026_de_DE.csv", 1, 7520, 100)],
)
def test_other_peoples_files(tmp_path, name, calls, total_ns, grid):
    with imported(public(name), tmp_path) as session:
        (row,) = session.snapshot().rows
    assert (row.calls, row.total_ns, row.grid, row.block) == (calls, total_ns, (grid, 1, 1), (1024, 1, 1))


FORMS = {
    "padded titles": lambda text: re.sub(r"\A.*", lambda titles: titles[0].replace('",', ' ",'), text),
    "BOM and CRLF": lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.encode("utf-16"),
    "output around": lambda text: f'a "quote\n1,2\n==PROF== Connected\n\xff\nloss 3{text}done, 5\n7,8\n',
    "German": lambda text: rewritten(text, lambda cell: cell.translate(str.maketrans(",.", ".,")), delimiter=";"),
    "French": lambda text: rewritten(text, lambda cell: cell.replace(",", "\u202f").replace(".", ","), quoting=1),
    "no separators": lambda text: rewritten(text, lambda cell: cell.replace(",", ""), delimiter="\t"),
    "old units": lambda text: text.replace('"us"', '"usecond"').replace('"ns"', '"nsecond"'),
}


@pytest.mark.parametrize("sample", [RAW, DETAILS], ids=["raw", "details"])
@pytest.mark.parametrize("form", FORMS)
def test_other_forms_give_the_same(launches, sample, form):
    assert launches(FORMS[form](sample.read_text())) == launches(sample.read_text())


@pytest.mark.parametrize(
    ("unit", "value", "ns"),
    [("ns", "7,520", 7520), ("nsecond", "7.520", 7520), ("ms", "1,50", 1.5e6), ("s", "1.25", 1.25e9), ("", "9", 9)],
)
def test_a_lone_duration(launches, unit, value, ns):
    assert launches(details_page(("Duration", unit, value)))[0].counters.duration_ns == ns


@pytest.mark.parametrize(
    ("metrics", "cause"),
    [
        ([("Duration", "us", "7.520")], "line 2: .* '7.520', is ambiguous: it may be 7.52 or 7520"),
        ([("Duration", "us", "7.52"), ("L2 Hit Rate", "%", "3,25")], "line 3: .* decimal mark of '7.52' on line 2"),
        ([("Duration", "us", "fast")], "is not a number"),
        ([("Duration", "us", "-3")], "out of range"),
        ([("Duration", "s", "1e30")], "no kernel takes"),
        ([("Duration", "fortnight", "3")], "unknown unit 'fortnight'"),
        ([("Duration", "byte", "3")], "unknown unit 'byte'"),
        ([("Duration", "us", "n/a")], "has no durations"),
        ([], "holds no launches"),
    ],
)
def test_what_cannot_be_read_is_named(launches, metrics, cause):
    with pytest.raises(MageError, match=cause):
        launches(details_page(*metrics))


def test_a_later_number_settles_an_earlier_one(launches):
    (launch,) = launches(details_page(("Duration", "us", "7.520"), ("Waves Per SM", "", "0,25")))
    assert launch.counters.duration_ns == 7_520_000


@pytest.mark.parametrize("sample", [RAW, DETAILS], ids=["raw", "details"])
@pytest.mark.parametrize("missing", [4, 300])
def test_a_cut_off_file_is_refused(launches, sample, missing):
    with pytest.raises(MageError, match="cut off or damaged at line"):
        launches(sample.read_text().rstrip('",\n')[:-missing])


def test_a_summary_and_a_refusal_are_explained(launches):
    with pytest.raises(MageError, match="is a summary"):
        launches('"Process ID","Process Name","Host Name","Kernel Name","Invocations"\n"1","a","h","k","3"\n')
    with pytest.raises(MageError, match=r"ERR_NVGPUCTRPERM.*NVreg_RestrictProfilingToAdminUsers"):
        launches("==PROF== Connected to process 1\n==ERROR== ERR_NVGPUCTRPERM - The user does not have permission\n")


def test_hit_rates_stalls_and_traffic_by_their_labels(launches):
    stalls = [(f"Stall {state.replace('_', ' ').title()}", "inst", "1.00") for state in STALLS[:-1]]
    rates = [("L1/TEX Hit Rate", "%", "81.5"), ("L2 Hit Rate (lts__t_sector_hit_rate.pct)", "%", "50")]
    memory = [("Memory Throughput", "%", "70"), ("Memory Throughput", "Gbyte/second", "2.5")]
    page = details_page(("Duration", "us", "4"), *rates, *memory, *stalls, ("Stall Long Scoreboard", "inst", "27"))
    counters = launches(page)[0].counters
    assert (counters.l1_hit_rate, counters.l2_hit_rate, counters.dram_bytes) == (0.815, 0.5, 10_000)
    assert counters.stalls[0] == ("long_scoreboard", 0.75)


def test_flops_from_the_rates_that_the_roofline_sections_keep():
    ordinary = {f"{kind}{op}": 0 for kind in "dfh" for op in ("add", "mul", "fma")} | {"fadd": 1, "ffma": 2, "hfma": 3}
    tensor = {"src_fp16": 8, "src_fp16_dst_fp32": 8, "op_hmma_src_fp16_dst_fp32_sparsity_off": 8, "src_int8": 0}
    tensor |= {"src_fp8_sparsity_on": 1, "src_fp8_sparsity_off": 2}
    rates = {f"smsp__sass_thread_inst_executed_op_{op}_pred_on": count for op, count in ordinary.items()}
    rates |= {f"sm__ops_path_tensor_{path}": count for path, count in tensor.items()}
    metrics = {f"{name}.sum.per_cycle_elapsed": rate for name, rate in rates.items()}
    metrics |= {DURATION: 500, "smsp__cycles_elapsed.avg.per_second": 2e9}
    assert all(known_name(name, "") == name for name in metrics)
    counters = counters_of(metrics, (9, 0))
    assert dict(counters.flops_by_type) == {"fp32": 5000, "fp16": 12_000, "fp16 tensor": 8000, "fp8 tensor": 3000}
    assert counters.flops == 28_000
    without_tensor_cores = counters_of({name: each for name, each in metrics.items() if "tensor" not in name}, (9, 0))
    assert (without_tensor_cores.flops, len(without_tensor_cores.flops_by_type)) == (None, 2)


@pytest.mark.parametrize("page", [RAW, DETAILS])
@pytest.mark.parametrize(
    "change",
    [
        lambda rows: [row[::-1] for row in rows],
        lambda rows: [row[4:5] + row[:4] + row[5:] for row in rows],
        lambda rows: [[title.upper() for title in rows[0]], *rows[1:]],
        lambda rows: [[title.lower() for title in rows[0]], *rows[1:]],
        lambda rows: [row[:2] + row[4:] for row in rows],
    ],
    ids=["reversed", "name first", "upper case", "lower case", "fewer columns"],
)
def test_columns_may_be_in_any_order_and_letter_case(launches, page, change):
    rows, output = list(csv.reader(io.StringIO(page.read_text()))), io.StringIO()
    csv.writer(output).writerows(change([row + [""] * (len(rows[0]) - len(row)) for row in rows]))
    assert recognises(output.getvalue().encode()[:HEAD_BYTES])
    assert launches(output.getvalue()) == launches(page.read_text())


def test_a_details_page_may_be_sorted_by_metric(launches):
    (titles, *rows), output = csv.reader(io.StringIO(DETAILS.read_text())), io.StringIO()
    csv.writer(output).writerows([titles, *sorted(rows, key=lambda row: row[titles.index("Metric Name")])])
    assert launches(output.getvalue()) == launches(DETAILS.read_text())


def test_files_of_one_gpu_with_names_that_lack_namespaces(cli, tmp_path):
    loop = "void vectorized_elementwise_kernel<4, {}, array<char *, 2>>(int, T2, T3)".format
    names = {
        "gelu<bf16>": loop("unnamed>::gelu_kernel(TensorIteratorBase &)::[lambda(BFloat16) (instance 1)]"),
        "add<bf16>": loop("CUDAFunctor_add<BFloat16>"),
        "mul<half>": loop("native::BinaryFunctor<Half, Half, Half, MulFunctor<float>>"),
        "mean<float>": "void reduce_kernel<512, 1, ReduceOp<float, MeanOps<float, float>, unsigned int>>(T3)",
        "reduce_kernel<float>": "void reduce_kernel<MyOwnSum<float>>(T1)",
        "CatArrayBatchedCopy": "void unnamed>::CatArrayBatchedCopy<unnamed>::OpaqueType<4>, unsigned int, 2>(T1 *)",
        "gemv<half>": "enable_if<!T7, void>::type kernel<int, int, __half, cublasGemvParams<int, float>>(T13)",
    }
    (folder := tmp_path / "profiles").mkdir()
    for number, name in enumerate(names.values()):
        page = details_page(("Duration", "ns", 5000 + number)).replace('"k"', f'"{name}"')
        (folder / f"{number}.csv").write_text(page)
    report = cli.report(folder)
    assert ({each["name"] for each in report["kernels"]}, len(report["gpus"])) == (set(names), 1)


def instructions(**counts):
    return {f"smsp__sass_thread_inst_executed_op_{name}_pred_on.sum": count for name, count in counts.items()}


def test_packed_fp32_instructions_count_for_two(launches):
    plain = instructions(fadd=1, fmul=2, ffma=4, dadd=0, dmul=0, dfma=0, hadd=0, hmul=0, hfma=0)
    plain |= {DURATION: 1000, "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_active": 0}
    packed = plain | instructions(fadd2=100, fmul2=1000, ffma2=10_000)
    (launch,) = launches(details_page(*((name, "", value) for name, value in packed.items())))
    assert launch.counters.flops_by_type == (("fp32", 11 + 200 + 2000 + 40_000),)
    # Where a GPU has them and they were not counted, the sum is unknown.
    assert [counters_of(plain, each).flops for each in ((9, 0), (10, 0), (10, 3), (12, 0))] == [11, None, None, 11]


def test_ncu_is_asked_for_packed_fp32_only_where_it_exists():
    packed = set(instructions(fadd2=0, fmul2=0, ffma2=0))
    asked = [len(packed.intersection(metrics_for(each))) for each in (None, (9, 0), (10, 0), (10, 3), (11, 0), (12, 0))]
    assert asked == [0, 0, 3, 3, 0, 0]
