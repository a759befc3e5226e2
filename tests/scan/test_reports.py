import html
import json

import pytest

from mage_tui.cli.main import main

SOURCE = """
__global__ void reduce(const float* in, float* out) {
    __shared__ float tile[32];
    atomicAdd(out, __shfl_down_sync(~0u, tile[0], 1));
}
__global__ void idle() {}
void host() { reduce<<<blocks, 256>>>(in, out); missing<<<1, 1>>>(); }
"""


def test_the_table_and_its_details(cli):
    cli.write("src/k.cu", SOURCE)
    assert cli("scan").stdout.split("\n")[:9] == [
        ".: 2 kernels (2 CUDA) in 1 source file",
        "",
        "Kernel    Line  Language  Launches  Features",
        "src/k.cu",
        "  reduce     2  CUDA             1  shared memory, warp intrinsics, atomics",
        "  idle       6  CUDA             -  -",
        "",
        "Launches of a kernel that is elsewhere, or only known at run time:",
        "  src/k.cu:7: missing",
    ]
    details = cli("scan", "src", "--kernel", "red*").stdout
    assert "reduce(const float* in, float* out)" in details
    assert "k.cu:7 in host: grid = blocks; block = 256" in details
    assert "atomics: atomicAdd at k.cu:4" in details
    assert "1 kernel (1 CUDA) matching red* in" in details
    assert "idle" not in details
    cli.environment["COLUMNS"] = "60"
    narrow = cli("scan").stdout
    assert max(map(len, narrow.split("\n"))) <= 60
    assert "shared memory, warp intrinsics, atomics" in " ".join(narrow.split())


def test_a_folder_without_kernels_is_no_error(cli):
    assert cli("scan").stdout == ".: No kernels in 0 source files\n"


def test_users_text_stays_text(cli):
    name = "<img src=x>\x1b[31m|@someone.cu"
    cli.write(name, '__global__ void k(const char* s = "</code><script>|") {}\nvoid f() { k<<<1, 1>>>(); }')
    table = cli("scan", "--details").stdout
    assert "\x1b" not in table
    assert r"<img src=x>\x1b[31m|@someone.cu:1" in table
    cli("scan", "--output", "k.html")
    page = (cli.folder / "k.html").read_text("ascii")
    assert "<script" not in page
    assert "<img" not in page
    assert html.escape('k(const char* s = "</code><script>|")') in page
    cli("scan", "--output", "k.md")
    assert r"| `k` | CUDA | `<img src=x>\x1b[31m`\|`@someone.cu:1` | 1 | - |" in (cli.folder / "k.md").read_text()
    cli("scan", "--output", "k.json")
    report = json.loads((cli.folder / "k.json").read_text())
    assert report["kernels"][0]["file"] == name
    assert report["files"][0]["sha256"] in page


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("absent", "Cannot scan absent: No such file"),
        ("notes.txt", "not a Python, CUDA, HIP or C++ file"),
        ("--kernel reduse", "Did you mean reduce?"),
        ("--task *", "Name one: k.cu:2, k.cu:6."),
        ("--output notes.txt", "overwrite it with --force"),
        ("--task idle --output notes.txt", "overwrite it with --force"),
        ("--task idle --output k.cu --force", "one of the files that are being read"),
        ("--output task.py", "add --task NAME"),
        ("--session triton_kernels", "--session goes with --task"),
        ("--task idle --format json", "--task writes Python"),
        ("--session triton_kernels --task matmull", "Did you mean matmul?"),
        ("--session triton_kernels --task matmul --variant 3", "it has 2"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(cli, arguments, words, monkeypatch, capsys):
    files = {"k.cu": SOURCE, "notes.txt": "mine"}
    for name, text in files.items():
        cli.write(name, text)
    # In this process, as starting a dozen would take longer than all the scanning.
    monkeypatch.chdir(cli.folder)
    monkeypatch.setenv("MAGE_TUI_HOME", cli.environment["MAGE_TUI_HOME"])
    monkeypatch.setattr("sys.argv", ["mage-tui", "scan", *arguments.split()])
    with pytest.raises(SystemExit) as ended:
        main()
    out, error = capsys.readouterr()
    assert words in error
    assert (ended.value.code, error.count("\n"), out) == (2, 1, "")
    assert {each.name: each.read_text() for each in cli.folder.iterdir()} == files
