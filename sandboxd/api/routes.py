"""Turns the services' use cases into routes.

A route takes its role and its description from its use case, and fills the arguments by name:

- `caller` is the token that the guard has checked.
- `body` is the request's JSON, and `content` its raw bytes as a stream.
- A name that appears in the route's path comes from there, and any other from the query.
"""

import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import nullcontext
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Header, Request, Response, WebSocket
from fastapi.routing import APIRoute
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic_core import to_json
from starlette.types import Message, Receive, Scope, Send

from sandboxd.services.inputs import Offset

from .bodies import BoundedRequest
from .openapi import TAKES_BYTES, gives
from .streaming import Streamed, while_connected

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
UseCase = Callable[..., Any]


class Route(APIRoute):
    """Refuses too low a role before the body is read, and bounds a JSON body.

    A route must name its least role as `x-role` in `openapi_extra`, or None if it takes no token.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        role = (self.openapi_extra or {})["x-role"]

        async def bounded(request: Request) -> Response:
            if role:
                request.user.require(role)
            return await handle(BoundedRequest(request.scope, request.receive))

        return bounded

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Hold back the end of an event stream until it is known not to have failed.

        FastAPI can end the body properly before it raises, so a part would pass for the whole.
        """
        ends: list[Message] = []

        async def send_all_but_the_end(message: Message) -> None:
            if message["type"] == "http.response.body" and not message.get("more_body"):
                ends.append(message)
            else:
                await send(message)

        await super().handle(scope, receive, send_all_but_the_end if self.is_sse_stream else send)
        for end in ends:
            await send(end)


class Routes:
    """Adds routes to a router. Each `route` below is a method and a path: `GET /v1/me`."""

    def __init__(self, router: APIRouter) -> None:
        self._router = router

    def add(
        self,
        route: str,
        use_case: UseCase,
        *,
        waits: bool = False,
        streams: str | None = None,
        fixed: dict[str, str] | None = None,
        **options: Any,
    ) -> None:
        """Serve a use case as it is. The answer is its result as JSON, or 204 if it has none.

        `waits` says that the use case only waits, and should be cancelled if the client leaves.
        `streams` is the media type of a result that is a stream of bytes. `fixed` has arguments
        that the route supplies itself. Other options are FastAPI's.
        """
        call = _from_request(use_case, fixed or {})

        async def endpoint(request: Request, **arguments: Any) -> Any:
            async with while_connected(request.receive) if waits else nullcontext():
                result = await call(request, **arguments)
            return Streamed(result, streams) if streams else result

        vars(endpoint)["__signature__"] = inspect.signature(call)
        if streams:
            options |= gives(streams) | {"response_model": None}
        self.adapt(route, use_case, **options)(endpoint)

    def add_events(self, route: str, use_case: UseCase) -> None:
        """Serve a use case that returns a stream of records, as server-sent events.

        A record's `id`, if it is a number, is the event's. A client that comes back sends the last
        one as `Last-Event-ID`, which the use case gets as `after`. The use case is called as a
        dependency, before the answer begins, so that its refusal is an ordinary problem.
        """
        start = _from_request(use_case, {}, after=Annotated[int, Depends(_resume_after)])

        @self.adapt(route, use_case, response_class=EventSourceResponse)
        async def endpoint(
            records: Annotated[AsyncGenerator[object], Depends(start)],
        ) -> AsyncIterator[ServerSentEvent]:
            yield ServerSentEvent(comment="open")  # A proxy may hold the headers until some body.
            async for record in records:
                id = getattr(record, "id", None)
                data = to_json(record).decode()
                yield ServerSentEvent(raw_data=data, id=str(id) if isinstance(id, int) else None)

    def adapt(
        self, route: str, use_case: UseCase, **options: Any
    ) -> Callable[[Endpoint], Endpoint]:
        """Decorate a function that parses the request, calls the use case and answers by itself.

        The function finds the caller in `request.user`.
        """
        method, path = route.split()
        signature = inspect.signature(use_case)
        extra = {"x-role": vars(use_case)["least_role"]}
        if "content" in signature.parameters:
            extra |= TAKES_BYTES
        if signature.return_annotation is None:
            options["status_code"] = 204
        options = {"name": use_case.__name__, "description": inspect.getdoc(use_case)} | options
        return self._router.api_route(path, methods=[method], openapi_extra=extra, **options)

    def adapt_websocket(self, path: str, use_case: UseCase) -> Callable[[Endpoint], Endpoint]:
        """As `adapt`, for a WebSocket. Too low a role is refused before the socket is accepted."""

        async def require_role(socket: WebSocket) -> None:
            socket.user.require(vars(use_case)["least_role"])

        return self._router.websocket(path, dependencies=[Depends(require_role)])


def _from_request(
    use_case: UseCase, fixed: dict[str, str], **annotations: object
) -> Callable[..., Awaitable[Any]]:
    """Wrap a use case in a function whose signature tells FastAPI what to parse.

    `annotations` replace those of the use case's parameters of the same names.
    """
    signature = inspect.signature(use_case)
    takes_content = "content" in signature.parameters

    async def call(request: Request, **arguments: Any) -> Any:
        if takes_content:
            arguments["content"] = request.stream()
        return await use_case(request.user, **fixed, **arguments)

    parameters = [signature.parameters["caller"].replace(name="request", annotation=Request)]
    for name, parameter in signature.parameters.items():
        if name not in ("caller", "content", *fixed):
            annotation = annotations.get(name, parameter.annotation)
            parameters.append(parameter.replace(annotation=annotation))
    vars(call)["__signature__"] = signature.replace(parameters=parameters)
    return call


async def _resume_after(
    after: Offset | None = None, last_event_id: Annotated[Offset | None, Header()] = None
) -> int:
    return last_event_id or after or 0
