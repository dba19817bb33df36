"""Bounds the size, the depth and the number of values of a JSON body."""

import json
from typing import Any

from fastapi import HTTPException, Request

MAX_JSON_BODY = 8 << 20
MAX_JSON_VALUES = 100_000  # Each one that is wrong costs a kilobyte to report.


class BoundedRequest(Request):
    """Starlette has a limit too, but it answers in plain text instead of a problem document."""

    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            _check_size(int(self.headers.get("content-length", 0)))
            content = bytearray()
            async for piece in self.stream():
                content += piece
                _check_size(len(content))
            self._body = bytes(content)
        return self._body

    async def json(self) -> Any:
        body = await self.body()
        try:
            document = json.loads(body)
        except RecursionError:
            raise HTTPException(400, "The body is nested too deeply") from None
        if len(body) > 2 * MAX_JSON_VALUES:  # A value takes two bytes at least.
            _check_count(document)
        return document


def _check_count(document: object) -> None:
    values = [document]
    for value in values:  # The list grows during the loop.
        if isinstance(value, dict | list):
            values += value.values() if isinstance(value, dict) else value
        if len(values) > MAX_JSON_VALUES:
            raise HTTPException(413, f"A JSON body may have {MAX_JSON_VALUES:,} values at most")


def _check_size(size: int) -> None:
    if size > MAX_JSON_BODY:
        raise HTTPException(
            413,
            f"A JSON body may be {MAX_JSON_BODY >> 20} MiB at most."
            " Send larger data as a file, or to a command's stdin",
        )
