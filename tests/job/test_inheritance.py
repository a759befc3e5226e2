"""The program starts with the environment and signal settings that it would have had, however it is run."""

import shlex
import signal
import subprocess

import pytest
from driving import MAGE_TUI, wait_for
from mcp_server.client import connected
from nsight.tools import Tools
from terminal import Terminal

PORTRAIT = ["cp", "/proc/self/status", "/proc/self/environ"]
"""No shell and no Python, which would change what they inherit."""
OURS = ("PYTHONPATH", "CUDA_INJECTION64_PATH", "NVTX_INJECTION64_PATH", "MAGE_TUI_", "_=")
WAYS = {
    "in the foreground": ["--no-tui"],
    "detached": ["--detach"],
    "on screen": [],
    "under nsys": ["--no-tui", "--backend", "nsys"],
    "under ncu, detached": ["--detach", "--backend", "ncu"],
}


def portrait(folder):
    wait_for(lambda: (folder / "environ").exists() and (folder / "environ").stat().st_size, "the program")
    settings = [each for each in (folder / "environ").read_text().split("\0") if not each.startswith(OURS)]
    signals = [line for line in (folder / "status").read_text().splitlines() if line.startswith(("SigBlk", "SigIgn"))]
    return sorted(settings), signals


def without_locale(cli, **settings):
    kept = {name: value for name, value in cli.environment.items() if not name.startswith(("LANG", "LC_"))}
    cli.environment, cli.parents = kept | settings, ()
    for name in ("plain", "profiled"):
        (cli.folder / name).mkdir()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("locale", "ignored"), [("", "PIPE XFSZ HUP TTIN"), ("LC_CTYPE=POSIX", "")])
def test_from_a_shell(job, tmp_path, way, locale, ignored):
    cli = job.cli
    without_locale(cli, PATH=f"{Tools(tmp_path / 'tools').folder}:{cli.environment['PATH']}")
    traps = f"trap '' {ignored}; " if ignored else ""
    for folder, before in (("plain", []), ("profiled", [*MAGE_TUI, "run", *WAYS[way], "--"])):
        line = f"{traps}{locale} {shlex.join([*before, *PORTRAIT, folder])}; exit $?"
        with Terminal(cli, line, command=["bash", "-c"]) as terminal:
            if before and way == "on screen":
                terminal.expect("finished")
                terminal.type("q")
            wait_for(lambda: terminal.text() and terminal.process.poll() is not None, terminal.text)
    settings, signals = portrait(cli.folder / "profiled")
    expected_settings, expected_signals = portrait(cli.folder / "plain")
    if "--backend" in WAYS[way]:
        # The stand-in tools are shell scripts, which set these.
        settings, expected_settings = (
            [each for each in found if not each.startswith(("SHLVL", "PWD"))] for found in (settings, expected_settings)
        )
    assert (settings, signals) == (expected_settings, expected_signals)
    assert bool(int(signals[1].split()[1], 16) >> (signal.SIGPIPE - 1) & 1) == bool(ignored)


@pytest.mark.parametrize("way", [way for way in WAYS if way != "on screen"])
def test_from_a_launcher_that_ignores_sigpipe_for_itself_alone(job, tmp_path, way):
    def unusual():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])

    cli = job.cli
    without_locale(cli, PATH=f"{Tools(tmp_path / 'tools').folder}:{cli.environment['PATH']}")
    subprocess.run([*PORTRAIT, "plain"], cwd=cli.folder, env=cli.environment, preexec_fn=unusual)
    cli.start("run", *WAYS[way], "--", *PORTRAIT, "profiled", preexec_fn=unusual).communicate()
    assert portrait(cli.folder / "profiled")[1] == portrait(cli.folder / "plain")[1]


@pytest.mark.parametrize("given", [{}, {"LC_CTYPE": "C.UTF-8"}])
async def test_through_mcp(cli, given):
    without_locale(cli)
    async with connected(cli) as agent:
        await agent("profile", command=[*PORTRAIT, "profiled"], env=given)
    settings, signals = portrait(cli.folder / "profiled")
    assert [each for each in settings if each.startswith("LC_")] == [f"{name}={given[name]}" for name in given]
    subprocess.run([*PORTRAIT, "plain"], cwd=cli.folder, env=cli.environment)
    assert signals == portrait(cli.folder / "plain")[1]


def test_a_block_leaves_its_programs_settings_alone(job):
    without_locale(job.cli)
    script = f"""
import subprocess
subprocess.run({PORTRAIT} + ['plain'], restore_signals=False)
handlers = list(map(signal.getsignal, signal.valid_signals()))
import mage_tui
with mage_tui.profile_triton():
    cuda.launch('k', 10)
    subprocess.run({PORTRAIT} + ['profiled'], restore_signals=False)
    assert handlers == list(map(signal.getsignal, signal.valid_signals()))
"""
    job.cli.python(job.script(script))
    assert portrait(job.cli.folder / "profiled") == portrait(job.cli.folder / "plain")
