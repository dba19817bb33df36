"""The bytes on the link between a guest and the daemon, and on the API's binary output stream.

The guest opens every connection, with one byte that says what it is for. On a call connection the
daemon sends a request, and perhaps data closed by END. The guest sends any data and events, and
then one final MESSAGE with the answer.
"""

import json
import struct

CONTROL, CALL, TUNNEL = b"C", b"W", b"T"
"""A connection's first byte. A guest has one control connection, and many of the other two."""
DIAL, DIAL_IF_ROOM = b"+", b"?"
"""What the daemon sends on the control connection to ask for one more call connection.

At the limit on processes, DIAL has the guest kill some to make room, and DIAL_IF_ROOM does not.
"""
ROUTE = struct.Struct("!HHB")
"""What follows TUNNEL: the client's own port, a destination's port, and the length of its name.

The name comes next. Only a client that ignores the proxy has a destination here; others have zeros.
"""

HEADER = struct.Struct("!BI")
"""The start of each frame: its kind, and the length of its payload."""
MESSAGE, DATA, STDERR, END, EVENT, DISPLAY = range(6)
"""The kinds of frame.

MESSAGE is a request or a final answer, and EVENT is anything reported on the way, both as JSON.
DATA is plain bytes, and END follows the last of a request's. STDOUT and STDERR are a command's
output, and DISPLAY is a piece of the JSON that says what a Python cell displayed.
"""
STDOUT = DATA

MAX_PAYLOAD = 1 << 20


def frame(kind: int, payload: bytes = b"") -> bytes:
    return HEADER.pack(kind, len(payload)) + payload


def json_frame(kind: int, value: object) -> bytes:
    return frame(kind, json.dumps(value).encode())
