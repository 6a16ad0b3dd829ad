"""Messages to and from the C++ program. frontends/torch/message.h is the other end."""

import json
import socket
import struct
from typing import Any

Header = dict[str, Any]

# real/channel.h's topic and size of the body, then the size of the header, which begins the body.
_PREFIX = struct.Struct("<BQQ")
_SCRIPT_TOPIC = 128
_SIZE_BYTES = 8
_WORTH_COPYING = 1 << 16  # bytes, to save calls


def send(connection: socket.socket, header: Header, *payload: bytes | memoryview) -> None:
    text = json.dumps(header, ensure_ascii=False).encode(errors="replace")
    size = sum(map(len, payload))
    prefix = _PREFIX.pack(_SCRIPT_TOPIC, _SIZE_BYTES + len(text) + size, len(text))
    parts = (prefix, text, *payload)
    for part in parts if size > _WORTH_COPYING else [b"".join(parts)]:
        connection.sendall(part)


def receive(connection: socket.socket) -> tuple[Header, bytearray]:
    """Raises EOFError if the program has gone."""
    _, body_size, header_size = _PREFIX.unpack(_read(connection, _PREFIX.size))
    payload_size = body_size - _SIZE_BYTES - header_size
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
