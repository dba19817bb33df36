"""Answers that a browser saves as files."""

from urllib.parse import quote

from sandboxd.api.streaming import Streamed
from sandboxd.storage.content.store import ContentStore


def attachment(name: str) -> dict[str, str]:
    """The header that has a browser save an answer under this name."""
    is_plain = (quoted := quote(name)) == name
    parameter = f'filename="{name}"' if is_plain else f"filename*=utf-8''{quoted}"
    return {"Content-Disposition": f"attachment; {parameter}"}


def download(
    content: ContentStore, digest: str, size: int, media_type: str, headers: dict[str, str]
) -> Streamed:
    answer = Streamed(content.stream([digest]), media_type)
    answer.headers.update(headers | {"Content-Length": str(size)})
    return answer
