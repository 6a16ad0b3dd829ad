"""Messages to and from the C++ program. frontends/torch/channel.h is the other end."""

import json
import socket
import struct
from typing import Any

Header = dict[str, Any]

_SIZES = struct.Struct("=QQ")


def send(connection: socket.socket, header: Header, payload: bytes = b"") -> None:
    text = json.dumps(header, ensure_ascii=False).encode(errors="replace")
    connection.sendall(b"".join((_SIZES.pack(len(text), len(payload)), text, payload)))


def receive(connection: socket.socket) -> tuple[Header, bytearray]:
    """Raises EOFError if the program has gone."""
    header_size, payload_size = _SIZES.unpack(_read(connection, _SIZES.size))
    return json.loads(_read(connection, header_size)), _read(connection, payload_size)


def _read(connection: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        count = connection.recv_into(rest)
        if count == 0:
            raise EOFError
        rest = rest[count:]
    return data
