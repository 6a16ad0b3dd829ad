"""Servers that are forked from a process which has PyTorch, and so need not import it."""

import os
import socket
import sys
import traceback
import warnings
from collections.abc import Callable
from functools import partial

from .._comm import wire


def fork(main: Callable[[], object]) -> int:
    """Into a process group of its own: Ctrl-C is for the process that the user started."""
    sys.stdout.flush()
    sys.stderr.flush()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of threads, which no fork uses
        if process := os.fork():
            return process
    try:
        os.setpgid(0, 0)
        main()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def fork_servers(descriptor: int, serve: Callable[[socket.socket, list[int]], object]) -> list[int]:
    """Forks one for each request, and returns them once the program has no more."""
    requests, servers = socket.socket(fileno=descriptor), []

    def main(own: int, *sockets: int) -> None:
        requests.close()
        serve(socket.socket(fileno=own), list(sockets))

    while descriptors := _receive_descriptors(requests):
        servers.append(fork(partial(main, *descriptors)))
        for each in descriptors:
            os.close(each)
    return servers


def _receive_descriptors(requests: socket.socket) -> list[int]:
    """Those of one server: its own socket, then its ranks'. None once the program has ended."""
    descriptors: list[int] = []
    while True:
        has_more, received, _, _ = socket.recv_fds(requests, 1, 1)
        descriptors += received
        if has_more != wire.MORE_DESCRIPTORS:
            return descriptors
