"""Passes descriptors to a helper process that was started before they were opened."""

import os
import socket
from array import array

_MOST = 8


def send(line: socket.socket, log: int, first: int, *others: int) -> None:
    # `socket.send_fds` drops its flags.
    rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", [log, first, *others])
    line.sendmsg([b"\0"], [rights], socket.MSG_NOSIGNAL)


def receive(line: int) -> None:
    """The log becomes this process's output, the next takes the number of `line`, and the others just stay open.

    Exits if the sender has gone without sending any.
    """
    with socket.socket(fileno=os.dup(line)) as connection:
        received = socket.recv_fds(connection, 1, _MOST)[1]
    if not received:
        os._exit(0)
    log, first, *_ = received
    for descriptor, number in ((log, 1), (log, 2), (first, line)):
        os.dup2(descriptor, number)
    os.close(log)
    os.close(first)
