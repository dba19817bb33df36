"""The routes that read or set HTTP headers, and so need more than a line in table.py."""

from typing import Annotated
from urllib.parse import quote

from fastapi import Header, Path, Request, Response

from sandboxd.api.openapi import gives
from sandboxd.api.routes import Routes
from sandboxd.api.streaming import Streamed
from sandboxd_agent.records import Message, Source
from sandboxd_agent.services import Services
from sandboxd_agent.services.messages import NewMessage, RequestAnswer
from sandboxd_agent.services.outputs import Download, Version
from sandboxd_agent.services.threads import ThreadId

THREAD = "/v1/threads/{id}"
SOURCE = THREAD + "/sources/{name}"
OUTPUT = "/v1/outputs/{output}"

Key = Annotated[str | None, Header(max_length=200)]
RequestId = Annotated[str, Path(alias="request")]


def add_routes(routes: Routes, services: Services) -> None:
    messages, sources, outputs = services.messages, services.sources, services.outputs

    @routes.adapt(f"POST {THREAD}/messages", messages.send_message)
    async def send(
        request: Request, id: ThreadId, body: NewMessage, idempotency_key: Key = None
    ) -> Message:
        return await messages.send_message(request.user, id, body, idempotency_key)

    @routes.adapt(f"POST {THREAD}/requests/{{request}}/answer", messages.answer_request)
    async def answer(request: Request, id: ThreadId, asked: RequestId, body: RequestAnswer) -> None:
        secret = request.headers["authorization"].split()[-1]
        await messages.answer_request(request.user, id, asked, body, secret)

    @routes.adapt(f"PUT {SOURCE}", sources.upload_source)
    async def upload(request: Request, id: ThreadId, name: str) -> Source:
        length = request.headers.get("content-length")
        size = int(length) if length else None
        return await sources.upload_source(request.user, id, name, request.stream(), size)

    @routes.adapt(f"GET {SOURCE}", sources.download_source, **gives("application/octet-stream"))
    async def download_source(request: Request, id: ThreadId, name: str) -> Response:
        return _as_attachment(await sources.download_source(request.user, id, name))

    @routes.adapt(f"GET {OUTPUT}/content", outputs.download_output, **gives("*/*"))
    async def download_output(request: Request, output: str, version: Version = None) -> Response:
        response = _as_attachment(await outputs.download_output(request.user, output, version))
        # What a model wrote must never run as one of our pages.
        response.headers["Content-Security-Policy"] = "sandbox; default-src 'none'"
        return response


def _as_attachment(file: Download) -> Response:
    """Make an answer that a browser saves under the file's name, without guessing its type."""
    quoted = quote(file.name)
    name = f'filename="{quoted}"' if quoted == file.name else f"filename*=utf-8''{quoted}"
    response = Streamed(file.content, file.media_type)
    response.headers["Content-Disposition"] = f"attachment; {name}"
    response.headers["Content-Length"] = str(file.size)
    return response
