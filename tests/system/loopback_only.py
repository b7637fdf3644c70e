"""Installed as `sitecustomize`: refuses to look up or connect to other hosts, and notes the attempt."""

import socket
import sys
from pathlib import Path

LOCAL = {None, "", "127.0.0.1", "::1", "::", "0.0.0.0", "localhost", socket.gethostname()}


def refuse(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in LOCAL:
        with Path(__file__).with_name("reached").open("a") as note:
            print(host, *sys.orig_argv, file=note)
        raise OSError(f"{host} is not this machine")


if not any(Path(part).name in ("pip", "__pip-runner__.py") for part in sys.orig_argv):
    sys.addaudithook(refuse)
