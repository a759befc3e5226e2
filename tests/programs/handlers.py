"""`handlers.py CASE...` checks the agent against real signals, without torch, on any Python from 3.9 on."""

import _thread
import functools
import io
import operator
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import types
from importlib import import_module
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))
from interrupting import Timeout, sweep

package = sys.modules["agent"] = types.ModuleType("agent")
package.__path__ = [str(Path(__file__).parents[2] / "mage_tui" / "agent")]
describe, imports, install, signals, site, state, wire = (
    import_module(f"agent.{name}")
    for name in ("describe", "imports", "install", "signals", "launch_site", "process_state", "wire")
)
NUMBER = signal.SIGUSR1


def arrives(handler):
    signal.signal(NUMBER, handler)
    try:
        with signals.suppress(Exception):
            signal.raise_signal(NUMBER)
    except Timeout:
        return True
    return False


def plain(number, frame):
    raise Timeout


def packed(*_):
    raise Timeout


def with_extras(first, number, frame, *, last):
    plain(None, None)


def resetting(number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise Timeout


def traceless(number, frame):
    signal.signal(number, lambda *_: None)
    del number, frame
    raise Timeout


class Handler:
    def __call__(self, number, frame):
        raise Timeout

    def method(self, number, frame):
        raise Timeout


class Traceless:
    def __call__(self, *arguments):
        arguments = signal.signal(arguments[0], signal.SIG_DFL)
        raise Timeout

    def method(self, extra, number, frame):
        frame = signal.signal(number, signal.SIG_DFL)  # noqa: F841
        raise Timeout


def kinds():
    partial = functools.partial(with_extras, 1, last=2)
    for handler in (plain, packed, resetting, partial, Handler(), Handler().method, functools.lru_cache(plain)):
        assert arrives(handler), handler
    seen = (signal.signal, signal.getsignal, signal.getsignal(signal.SIGINT))
    signals.remember_handlers()
    for handler in (traceless, Traceless(), functools.partial(Traceless().method, 1)):
        assert arrives(handler), handler
    assert seen == (signal.signal, signal.getsignal, signal.getsignal(signal.SIGINT))
    signal.signal(NUMBER, partial)
    assert signal.getsignal(NUMBER) is signal.signal(NUMBER, signal.SIG_IGN) is partial
    assert signal.getsignal(NUMBER) is signal.SIG_IGN


def replaced():
    """A library takes the exception for a fault in its input, as `re` does an IndexError."""

    def library():
        try:
            signal.raise_signal(NUMBER)
        except IndexError:
            raise SyntaxError from None

    signal.signal(NUMBER, plain)
    try:
        with signals.suppress(Exception):
            library()
    except Timeout:
        return
    raise AssertionError("it never arrived")


def own_errors():
    """They stay in, also while a handler runs, and while the program handles what one raised."""

    def fail(_first, _second):
        del _second
        raise Timeout

    def bug():
        with signals.suppress(Exception):
            fail(NUMBER, None)
        try:
            fail(NUMBER, sys._getframe(1))
        except Exception:
            signals.pass_on()

    signals.remember_handlers()
    bug()
    assert not arrives(lambda *_: bug())
    signal.signal(NUMBER, plain)
    try:
        signal.raise_signal(NUMBER)
    except Timeout:
        bug()


def start():
    """The signal is pending as the function is called: nothing but C runs in between."""
    caught = []

    def function():
        try:
            time.monotonic()
        except KeyboardInterrupt:
            caught.append(True)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signals.uninterrupted_start(function)
    for _ in range(100):
        list(map(operator.methodcaller("__call__"), (_thread.interrupt_main, function)))
    assert len(caught) == 100


def fork():
    parent, finished = os.getpid(), []

    def hook():
        if signal.getsignal(NUMBER) is resetting:
            signal.raise_signal(NUMBER)
        finished.append(True)

    signals.after_fork(hook)
    signals.after_fork(lambda: 1 / 0)
    signal.signal(NUMBER, resetting)
    try:
        child = os.fork()
        if os.getpid() != parent:
            os._exit(1)
    except Timeout:
        os._exit(0 if finished and sys.gettrace() is None else 2)
    assert os.waitpid(child, 0)[1] == 0


class Recorder:
    """An agent, a kernel with one scalar, and the socket at the other end."""

    def __init__(self):
        self.folder = tempfile.TemporaryDirectory()
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(f"{self.folder.name}/socket")
        self.listener.listen(16)
        self.listener.setblocking(False)
        self.agent = state.Agent(self.listener.getsockname(), install.Collector(None))
        self.agent.collector.is_on = lambda: True
        self.site = site.Site(self.agent, self.describe)
        self.launch = self.site.wrap(lambda *_: None)

    def describe(self, _arguments):
        return describe.Description({"name": "kernel"}, [describe.Parameter("n", "i32", "args[3]", False)])

    def end(self):
        """Returns the kinds of frame and of event that each connection had."""
        self.agent.end()
        found = []
        with self.folder, self.listener, signals.suppress(BlockingIOError):
            while True:
                stream = io.BytesIO()
                with self.listener.accept()[0] as connection, signals.suppress(BlockingIOError):
                    stream = io.BytesIO(connection.recv(1 << 20, socket.MSG_DONTWAIT))
                found.append([])
                while header := stream.read(wire.HEADER.size):
                    size, kind = wire.HEADER.unpack(header)
                    payload = stream.read(size)
                    found[-1].append(payload.partition(b"\n")[0].decode() if kind == wire.EVENT else kind)
        return [each for each in found if each]


def connecting():
    """A second greeting would pass for another process's."""
    recorders = []

    def launch():
        recorders[-1].launch(1, 1, 1, 7)

    def check():
        launch()
        found = recorders.pop().end()
        if len(found) != 1 or found[0].count(wire.HELLO) != 1 or found[0][0] != wire.HELLO:
            return f"the recorder got {found}"
        return None if wire.NOTE not in found[0] and {"kernel", "call", wire.LOG} < {*found[0]} else found

    for handler in ({"kind": Timeout}, {"kind": KeyboardInterrupt}, {"inside": launch}):
        places, wrong = sweep(launch, before=lambda: recorders.append(Recorder()), after=check, **handler)
        recorders.pop().end()
        assert places > 50
        assert not wrong, "\n".join(wrong)


def waiting():
    """The handler interrupts the holder of the agent's lock, and waits for a thread that needs it."""
    recorder = Recorder()
    worker = threading.Thread(target=recorder.launch, args=(1, 1, 1, 8), daemon=True)
    describe_kernel = recorder.describe

    def interrupted(arguments):
        if threading.current_thread() is not worker:
            signal.raise_signal(NUMBER)
        return describe_kernel(arguments)

    recorder.site._describe = interrupted
    signal.signal(NUMBER, lambda *_: (worker.start(), worker.join(30), ended.append(not worker.is_alive())))
    ended = []
    recorder.launch(1, 1, 1, 7)
    assert ended == [True]
    (frames,) = recorder.end()
    assert (frames.count("call"), frames.count(wire.NOTE)) == (2, 0)


def importing():
    """The program tries an import again, and the patch is there."""
    patch = sys.modules["agent.patch"] = types.ModuleType("agent.patch")
    patch.apply = lambda _agent, module: module.patches.append(True)
    install.PATCHES = {"library": ("patch", "apply", "all is lost")}
    installations = []

    def prepare():
        sys.modules.pop("library", None)
        sys.meta_path[:] = [each for each in sys.meta_path if not isinstance(each, imports.ImportWatcher)]
        installations.append(install.Installation(None, None))
        installations[-1].watch_imports()

    def check():
        return import_module("library").patches != [True] or installations[-1].agent._lasting_notes

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "library.py").write_text("patches = []")
        sys.path.append(folder)
        prepare()
        check()
        places, wrong = sweep(lambda: import_module("library"), Timeout, before=prepare, after=check)
    assert places > 30
    assert not wrong, "\n".join(wrong)


for case in sys.argv[1:]:
    globals()[case]()
    print(case, "passed")
