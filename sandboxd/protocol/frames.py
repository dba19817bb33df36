"""The bytes on a link, and on the API's binary output stream.

A connection opens with one byte that says what it is for. On a call connection the daemon sends a
request and perhaps data closed by END; the guest sends any data and then one final MESSAGE.
"""

import json
import struct

CONTROL, CALL, TUNNEL = b"C", b"W", b"T"
# On the control connection: open one more call connection, at any cost or only if there is room.
DIAL, DIAL_IF_ROOM = b"+", b"?"
# After TUNNEL: the client's own port and, for a client that ignores the proxy, the port and the
# length of the name that it wants. The name follows.
ROUTE = struct.Struct("!HHB")

HEADER = struct.Struct("!BI")  # kind, length
MESSAGE, DATA, STDERR, END, EVENT, DISPLAY = range(6)
STDOUT = DATA

MAX_PAYLOAD = 1 << 20


def frame(kind: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


def json_frame(kind: int, value: object) -> bytes:
    return frame(kind, json.dumps(value).encode())
