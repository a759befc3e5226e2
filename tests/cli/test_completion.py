import shutil
import subprocess

import pytest
from driving import MAGE_TUI, TESTS, wait_for
from terminal import Terminal

from mage_tui.api.importing import import_files
from mage_tui.cli.completion import suggestions

SHELLS = {
    "bash": (["--norc", "--noprofile"], 'eval "$(mage-tui completion bash)"'),
    "zsh": (["-f"], 'autoload -U compinit; compinit -uD; eval "$(mage-tui completion zsh)"'),
    "fish": (["--no-config", "--private"], "set fish_autosuggestion_enabled 0; mage-tui completion fish | source"),
}
TRACE = TESTS / "importers/samples/mixed.trace.json"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MAGE_TUI_HOME", str(folder))
        for name in ("baseline", "two words; $(touch ran)"):
            import_files([TRACE], name=name)
    return folder


@pytest.fixture
def history(cli, home, monkeypatch):
    """The sessions' ids."""
    cli.environment["MAGE_TUI_HOME"] = str(home)
    monkeypatch.setenv("MAGE_TUI_HOME", str(home))
    monkeypatch.chdir(cli.folder)
    cli.write("train_model.py", "")
    cli.write("trace.json", "")
    return [path.stem for path in cli.sessions()]


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_a_real_shell(cli, history, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    flags, set_up = SHELLS[shell]
    # Fish would wait for the terminal to answer its questions.
    cli.environment |= {"HOME": str(cli.folder.parent), "fish_features": "no-query-term"}
    with Terminal(cli, *flags, command=[shell]) as terminal:
        terminal.type(f"{set_up}; touch ready\n")
        wait_for(lambda: terminal.text() and (cli.folder / "ready").exists(), terminal.text)
        for typed, completed in (
            ("repo\t--forma\tmar\tbas\t", "mage-tui report --format markdown baseline"),
            ("run --backend=ns\ttrai\t", "mage-tui run --backend=nsys train_model.py"),
            ("open --columns share,reg\t", "mage-tui open --columns share,regs"),
        ):
            terminal.type(f"\x15mage-tui {typed}")
            terminal.expect(completed)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("c", ["check", "compare", "capture", "config", "completion"]),
        ("profile --no", ["--no-tui", "--no-survey"]),
        ("run train.py --no", ["<file>"]),
        ("run --name x -m mod --no", ["<file>"]),
        ("run --attach-to b", ["baseline"]),
        ("run --name ", []),
        ("open tra", ["transformer", "trace.json"]),
        ("open ./", ["<file>"]),
        ("open last ", []),
        ("diff baseline l", ["last"]),
        ("stop b", ["<file>"]),
        ("open --theme l", ["light"]),
        ("open --columns share,calls,ca", ["share,calls,caller"]),
        ("report --gpu h100-p", ["h100-pcie"]),
        ("compare task.py a.py ", ["<file>"]),
        ("mcp --print-config --r", ["--read-only"]),
        ("mcp --print-config cu", ["cursor"]),
        ("nonsense ", []),
    ],
)
def test_what_is_offered(history, line, expected):
    *words, typed = line.split(" ")
    assert [each.value if each.type == "plain" else "<file>" for each in suggestions(words, typed)] == expected


def test_a_name_that_a_shell_would_interpret_is_offered_by_its_id(history):
    assert {each.value for each in suggestions(["rm"], "")} == {"last", "baseline", *history}


def test_completing_loads_nothing_heavy(cli, history):
    asking = {"_MAGE_TUI_COMPLETE": "bash_complete", "COMP_WORDS": "mage-tui open b", "COMP_CWORD": "2"}
    environment = cli.environment | asking | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = subprocess.run(MAGE_TUI, env=environment, capture_output=True, text=True, check=True)
    assert result.stdout == "plain,baseline\n"
    assert not {"numpy", "textual", "sqlite_utils"} & {line.split()[-1] for line in result.stderr.splitlines()}
