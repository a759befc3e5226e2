import os
import shlex
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from check import shared_imports

from mage_tui.check.workers.fork_server import GPU_NODES

PYTHON = """#!/bin/sh
case "$2" in */fork_server.py) shift; exec {python} -IS {script} request {folder} "$@";; esac
exec {python} "$@"
"""
# Under its own file name, its frames would pass for the user's code, whose reads a search logs.
SERVER = "import sys; exec(compile(open(sys.argv.pop(1)).read(), '<shared imports>', 'exec'))"


@pytest.fixture(scope="session")
def shared_python():
    """Gives the folder of a `python` whose fork servers share their imports. The first environment sets them up."""
    with ExitStack() as stack:
        # A socket's path must be short.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

        def folder_for(environment):
            if not (python := folder / "python").exists():
                places = {"python": sys.executable, "script": shared_imports.__file__, "folder": str(folder)}
                python.write_text(PYTHON.format(**{name: shlex.quote(each) for name, each in places.items()}))
                python.chmod(0o700)
                stack.enter_context(start_server(folder, environment))
            return folder

        yield folder_for


def start_server(folder, environment):
    with ExitStack() as stack:
        descriptors = []
        for libraries in shared_imports.LIBRARIES:
            listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            listener.bind(str(folder / shared_imports.socket_name(libraries, environment)))
            listener.listen()
            descriptors.append(listener.fileno())
        command = [sys.executable, "-u", "-c", SERVER, shared_imports.__file__, "serve", *map(str, descriptors)]
        return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, pass_fds=descriptors)


@pytest.fixture
def cli(cli, shared_python):
    """On a machine with a GPU nothing is shared, since early workers import the libraries for themselves."""
    if sys.platform == "linux" and not any(map(os.path.exists, GPU_NODES)):
        cli.environment["PATH"] = f"{shared_python(cli.environment)}{os.pathsep}{cli.environment['PATH']}"
    return cli
