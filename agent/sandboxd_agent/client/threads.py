"""A thread of the agent: its messages, runs, events and sources."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any
from urllib import parse

from sandboxd.client.files import PathLike, Progress, counted
from sandboxd.client.session import Session
from sandboxd.errors import NotFound
from sandboxd.protocol.records import check_id
from sandboxd.transfer import disk
from sandboxd_agent.records import (
    ContextUse,
    Delivery,
    Event,
    Message,
    Request,
    Run,
    Source,
    ThreadInfo,
)


class AsyncThread:
    """Its sandbox is `client.sandbox(thread.id)`."""

    def __init__(self, session: Session, id: str) -> None:
        self._session, self._path, self.id = session, f"/v1/threads/{check_id(id)}", id

    def _at(self, *parts: str) -> str:
        return "/".join([self._path, *(parse.quote(part, safe="") for part in parts)])

    async def info(self) -> ThreadInfo:
        return await self._session.get(ThreadInfo, "GET", self._path)

    async def update(self, /, **settings: Any) -> ThreadInfo:
        """Set the title, model, tools, compact_at, memories, skills, or a run's limits.

        The limits are timeout_minutes, max_steps and max_cost.
        """
        return await self._session.get(ThreadInfo, "PATCH", self._path, document=settings)

    async def models(self) -> list[str]:
        return list((await self._session.call("GET", self._at("models")))["items"])

    async def delete(self) -> None:
        await self._session.call("DELETE", self._path)

    async def fork(self, at: int | str | None = None) -> AsyncThread:
        """A new thread from this event's id, or message's id, or else from the end."""
        made = await self._session.call("POST", self._at("fork"), document={"at": at})
        return AsyncThread(self._session, made["id"])

    async def send(
        self,
        text: str,
        *,
        delivery: Delivery = "steer",
        timeout_minutes: float | None = None,
        max_steps: int | None = None,
        max_cost: float | None = None,
        attachments: list[str] | None = None,
        quote: str | None = None,
        revision: int | None = None,
        key: str | None = None,
    ) -> Message:
        """Sending the same `key` again returns the first message and sends nothing."""
        document: dict[str, object] = {"text": text, "delivery": delivery}
        document |= {"timeout_minutes": timeout_minutes, "attachments": attachments}
        document |= {"quote": quote, "revision": revision}
        document |= {"max_steps": max_steps, "max_cost": max_cost}
        headers = {"Idempotency-Key": parse.quote(key or os.urandom(8).hex())}
        options = {"document": document, "headers": headers, "retry": True}
        return await self._session.get(Message, "POST", self._at("messages"), **options)

    async def inbox(self) -> list[Message]:
        return await self._session.items(Message, self._at("messages"))

    async def edit_message(
        self, id: str, *, text: str | None = None, delivery: Delivery | None = None
    ) -> Message:
        document = {"text": text, "delivery": delivery}
        return await self._session.get(
            Message, "PATCH", self._at("messages", id), document=document
        )

    async def send_now(self, id: str) -> None:
        """Stop the active run, if there is one, and start one with this waiting message."""
        await self._session.call("POST", self._at("messages", id, "send"))

    async def remove_message(self, id: str) -> None:
        await self._session.call("DELETE", self._at("messages", check_id(id, "message id")))

    async def clear_inbox(self) -> None:
        await self._session.call("DELETE", self._at("messages"))

    async def runs(self) -> list[Run]:
        return await self._session.items(Run, self._at("runs"))

    async def wait(self) -> Run:
        """Until the thread rests: its latest run has ended, or is waiting for a person."""
        while True:
            last = await self.transcript(last=1)
            if not (runs := await self.runs()):
                raise NotFound(f"Thread {self.id!r} has had no run.")
            if runs[-1].status != "running":
                return runs[-1]
            async with aclosing(self.events(after=last[0].id or 0 if last else 0)) as events:
                async for event in events:
                    if event.type == "run":
                        break

    async def stop(self, *, keep_queue: bool = True) -> None:
        await self._session.call("POST", self._at("stop"), document={"keep_queue": keep_queue})

    async def requests(self) -> list[Request]:
        """What the run is waiting for."""
        return await self._session.items(Request, self._at("requests"))

    async def answer(self, request: Request, allow: bool = True, *, text: str = "") -> None:
        path, document = self._at("requests", request.id, "answer"), {"allow": allow, "text": text}
        await self._session.call("POST", path, document=document)

    def events(self, *, after: int = 0, live: bool = False) -> AsyncGenerator[Event]:
        """All after that id, and then new ones without end. `live` adds text as it comes."""
        return self._session.events(Event, self._at("events"), after=after, live=live)

    async def transcript(self, *, last: int | None = None) -> list[Event]:
        """All events so far, or the last few."""
        query = {"limit": last} if last else {"after": 0, "limit": 1000}
        return await self._session.items(Event, self._at("transcript"), **query)

    async def markdown(self) -> str:
        return (await self._session.read("GET", self._at("markdown"))).decode()

    async def context(self) -> ContextUse:
        return await self._session.get(ContextUse, "GET", self._at("context"))

    async def compact(self) -> ContextUse:
        return await self._session.get(ContextUse, "POST", self._at("context", "compact"))

    async def write_document(self, text: str) -> None:
        """Replace the Thread Context Document."""
        await self._session.call("PUT", self._at("context", "document"), document={"text": text})

    async def upload(
        self, local: PathLike, name: str | None = None, *, progress: Progress | None = None
    ) -> Source:
        with disk.open_regular(os.fspath(local)) as file:
            size, path = (
                os.fstat(file.fileno()).st_size,
                self._at("sources", name or os.path.basename(local)),
            )
            body, headers = (
                counted(disk.chunks(file, size), progress),
                {"Content-Length": str(size)},
            )
            return await self._session.get(Source, "PUT", path, body=body, headers=headers)

    async def add_source(self, name: str, content: bytes) -> Source:
        return await self._session.get(Source, "PUT", self._at("sources", name), body=content)

    async def sources(self) -> list[Source]:
        return await self._session.items(Source, self._at("sources"))

    async def remove_source(self, name: str) -> None:
        await self._session.call("DELETE", self._at("sources", name))
