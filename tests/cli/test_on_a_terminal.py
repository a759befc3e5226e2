"""The real command, a real terminal and real keys."""

import os
import signal

from driving import wait_for
from terminal import Terminal

STEADY = """
    import os, time
    from standin import cuda
    cuda.init()
    print("\\x1b[32mtraining\\x1b[0m [bold]", flush=True)
    while not os.path.exists("enough"):
        cuda.launch("_Z5heavyB5cxx11v", 900_000)
        cuda.launch("light", 2_000)
        time.sleep(0.01)
    raise ValueError("out of [/data]")
"""


def test_a_run_shows_live_and_leaves_its_summary_and_traceback(standin):
    with Terminal(standin, "run", standin.write("train.py", STEADY)) as terminal:
        terminal.expect("python train.py", "running", "cupti", "heavy", "900 µs", "light", "training [bold]")
        terminal.type("/light\r")
        wait_for(lambda: "900 µs" not in terminal.text(), terminal.text)
        standin.write("enough", "")
        terminal.expect("failed (1)")
        terminal.type("q")
        status, left = terminal.finish()
    assert status == 1
    assert all(
        piece in left for piece in ("heavy", "900 µs", "Traceback", "ValueError: out of [/data]", "mage-tui open")
    )


def test_quitting_can_stop_the_program(standin):
    with Terminal(standin, "run", standin.write("train.py", STEADY), size=(80, 24), forked=True) as terminal:
        terminal.expect("heavy")
        terminal.type("\x03")
        terminal.expect("etach")
        terminal.type("s")
        status, left = terminal.finish()
    assert (status, "KeyboardInterrupt" in left) == (-signal.SIGINT, True)
    assert standin.report()["session"]["status"] == "killed"


def test_quitting_can_detach_and_open_picks_the_run_up(standin):
    try:
        with Terminal(standin, "run", standin.write("train.py", STEADY), forked=True) as terminal:
            terminal.expect("heavy")
            terminal.type("q")
            terminal.expect("etach")
            terminal.type("d")
            status, left = terminal.finish()
        assert (status, "keeps running" in left) == (0, True)
        with Terminal(standin, "open", "last", forked=True) as terminal:
            terminal.expect("running", "heavy")
            terminal.type("q")
            terminal.expect("etach")
            terminal.type("d")
            assert "The program keeps running; `mage-tui stop" in terminal.finish()[1]
        with Terminal(standin, "open", "last", forked=True) as terminal:
            terminal.expect("running", "heavy", "training")
            standin.write("enough", "")
            terminal.expect("failed (1)")
            terminal.type("q")
            assert terminal.finish()[0] == 0
    finally:
        standin.write("enough", "")


def test_the_run_outlives_its_terminal(standin):
    with (
        Terminal(standin, "run", standin.write("train.py", STEADY), forked=True) as terminal,
        standin.only_session() as session,
    ):
        terminal.expect("heavy")
        terminal.hang_up()
        terminal.process.wait(60)
        calls = session.info().calls
        try:
            wait_for(lambda: session.info().calls > calls + 100, session.info)
        finally:
            standin.write("enough", "")
        wait_for(lambda: session.info().exit_code == 1, session.info)


def test_a_question_can_be_answered(cli):
    with Terminal(cli, "run", cli.write("ask.py", "print('hello', input('name? ').upper())"), forked=True) as terminal:
        terminal.expect("name?")
        terminal.type("i")
        terminal.expect("to the program")
        terminal.type("ada\r")
        terminal.expect("hello ADA", "finished")


def test_no_tui_leaves_the_terminal_to_the_program_and_ctrl_c_arrives_once(cli):
    script = """
        import os, signal
        seen = []
        signal.signal(signal.SIGINT, lambda *_: (seen.append(1), print("caught", flush=True)))
        print("on", os.ttyname(0), flush=True)
        input()
        __import__("time").sleep(0.5)
        print("signals:", len(seen))
    """
    with Terminal(cli, "run", "--no-tui", cli.write("s.py", script)) as terminal:
        terminal.expect(f"on {os.readlink(f'/proc/{terminal.process.pid}/fd/0')}")
        terminal.type("\x03")
        terminal.expect("caught")
        terminal.type("\r")
        status, left = terminal.finish()
    assert (status, "signals: 1" in left) == (0, True)


def test_plain_mage_tui_opens_a_recording_from_the_history(cli):
    with Terminal(cli, forked=True) as terminal:
        terminal.expect("compiled_model", "transformer", "triton_kernels")
        terminal.type("G\r")
        terminal.expect("▸matmul", "row_softmax", "H100", "f fix first")
        terminal.type("\r")
        terminal.expect("TILE_M=128", "bf16[16384×12288]")
        terminal.type("4")
        terminal.expect("def matmul")


def test_an_ascii_terminal_without_colour(cli):
    cli.environment.update(LANG="C", LC_ALL="C", NO_COLOR="1")
    with Terminal(cli, "open", "triton_kernels", "--columns", "calls,regs", size=(80, 24)) as terminal:
        terminal.expect("row_softmax", "regs")
        terminal.type("q")
        assert terminal.finish()[0] == 0
    assert terminal.received.isascii()
    assert b"38;5;" not in terminal.received
    assert b"38;2;" not in terminal.received


def test_the_summary_fits_a_small_terminal(standin):
    many = """
        from standin import cuda
        cuda.init()
        for number in range(30):
            cuda.launch(f"kernel_{number}", 1000 * (number + 1))
            print("line", number)
    """
    with Terminal(standin, "run", standin.write("many.py", many), size=(80, 24), forked=True) as terminal:
        terminal.expect("finished")
        terminal.type("q")
        _, left = terminal.finish()
    assert all(piece in left for piece in ("python many.py", "kernel_29", "26 more", "line 29"))
    assert len(left.splitlines()) < 24
