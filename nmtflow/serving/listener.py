"""The server's socket. It is opened before the models are loaded, so that a wrong address is refused at once."""

import socket

from nmtflow.errors import NmtflowError
from nmtflow.serving.access import KEY_HINT, is_loopback


def listen(host: str, port: int, key: str | None) -> socket.socket:
    if not key and not is_loopback(host):
        raise NmtflowError(f"other machines could reach a server on {host or 'every address'}: {KEY_HINT}")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as fault:
        raise NmtflowError(f"cannot listen: {fault.strerror}; choose another --port or --host") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer's body waits 40 ms for its headers
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
