"""A thread of the agent: its messages, runs, events and sources."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any
from urllib import parse

from sandboxd.client.daemon_api import ClientPart, DaemonApi, Progress
from sandboxd.client.files import PathLike, counted
from sandboxd.errors import ConnectionLost, NotFound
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


class AsyncThread(ClientPart):
    """One conversation with an agent, as `client.create_thread()` or `client.thread(id)` gives it.

    Its sandbox is `client.sandbox(thread.id)`. Its calls raise `NotFound` if the thread does not
    exist.

    Attributes:
        id: The thread's id, which is also that of its sandbox.
    """

    def __init__(self, api: DaemonApi, id: str) -> None:
        super().__init__(api, f"/v1/threads/{check_id(id)}")
        self.id = id

    async def info(self) -> ThreadInfo:
        """Return the thread's title and settings, and the status of its latest run."""
        return await self._api.get(ThreadInfo, "GET", self._path)

    async def update(self, /, **settings: Any) -> ThreadInfo:
        """Change the thread's title, or its settings from the next run on.

        Args:
            **settings: Any of `title`, `model`, `tools`, `memories`, `skills`, `compact_at`, and a
                run's limits: `timeout_minutes`, `max_steps` and `max_cost`. `tools` maps a tool's
                name to `on`, `ask` or `off`. None puts a setting back to its default.

        Raises:
            Invalid: A setting is unknown or out of range, or `tools` is looser than the agent's.
            Conflict: The model is of another family than the one that the thread has used.
        """
        return await self._api.get(ThreadInfo, "PATCH", self._path, document=settings)

    async def models(self) -> list[str]:
        """Return the names of the daemon's models that this thread can use."""
        return list((await self._api.call("GET", self._route("models")))["items"])

    async def delete(self) -> None:
        """Delete the thread with its sandbox. Its outputs stay in the Library.

        Raises:
            Conflict: A run is active, or this is the last thread of a project.
        """
        await self._api.call("DELETE", self._path)

    async def fork(self, at: int | str | None = None) -> "AsyncThread":
        """Make a new thread with the conversation, files and sources of one moment of this one.

        Args:
            at: The moment, as the id of an event or of a message. By default, now.

        Returns:
            The new thread.

        Raises:
            NotFound: The thread has no such event or message.
            Conflict: The files of that moment were not saved, or all checkpoints have been deleted.
        """
        made = await self._api.call("POST", self._route("fork"), document={"at": at})
        return AsyncThread(self._api, made["id"])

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
        """Send a message, which starts a run if none is active. Use `wait` to wait for the run.

        The limits and `revision` apply to a run that this message starts. By default, those of the
        thread or the agent apply.

        Args:
            text: The message.
            delivery: With `steer`, an active run hears it at its next step. With `next_run`, or
                with an attachment other than an image, it waits until that run has ended.
            timeout_minutes: The minutes that the run may work, from 10 to 240.
            max_steps: How many times the model may reply in the run.
            max_cost: The cost in US dollars after which the run is stopped.
            attachments: The names of sources to attach. By default, those that no message has had.
            quote: A passage of an earlier reply that the message refers to.
            revision: The revision of the agent to use.
            key: Makes the call safe to repeat: the same key again returns the first message, and
                sends nothing.

        Raises:
            Invalid: The daemon has no model, or an argument is out of range.
            NotFound: An attachment is not among the thread's sources.
            TooMany: As many messages are waiting as may.
        """
        document: dict[str, object] = {"text": text, "delivery": delivery}
        document |= {"timeout_minutes": timeout_minutes, "attachments": attachments}
        document |= {"quote": quote, "revision": revision}
        document |= {"max_steps": max_steps, "max_cost": max_cost}
        headers = {"Idempotency-Key": parse.quote(key or os.urandom(8).hex())}
        options = {"document": document, "headers": headers, "retry_on": ConnectionLost}
        return await self._api.get(Message, "POST", self._route("messages"), **options)

    async def inbox(self) -> list[Message]:
        """Return the messages that have been sent, but not yet delivered to a run."""
        return await self._api.items(Message, self._route("messages"))

    async def edit_message(
        self, id: str, *, text: str | None = None, delivery: Delivery | None = None
    ) -> Message:
        """Change a message that is still in the inbox, and return it.

        Args:
            id: The message's id.
            text: The new text. By default it stays as it is.
            delivery: `steer` or `next_run`. By default it stays as it is.

        Raises:
            NotFound: The message is not in the inbox. It may have been delivered.
            Conflict: `delivery` is `steer`, and the message has an attachment other than an image.
        """
        document = {"text": text, "delivery": delivery}
        return await self._api.get(Message, "PATCH", self._route("messages", id), document=document)

    async def send_now(self, id: str) -> None:
        """Stop the active run, if there is one, and start a run with a message from the inbox.

        Args:
            id: The message's id.

        Raises:
            NotFound: The message is not in the inbox.
        """
        await self._api.call("POST", self._route("messages", id, "send"))

    async def remove_message(self, id: str) -> None:
        """Remove a message from the inbox, so that it is never delivered.

        Args:
            id: The message's id.

        Raises:
            NotFound: The message is not in the inbox.
        """
        await self._api.call("DELETE", self._route("messages", check_id(id, "message id")))

    async def clear_inbox(self) -> None:
        """Remove all messages from the inbox."""
        await self._api.call("DELETE", self._route("messages"))

    async def runs(self) -> list[Run]:
        """Return the thread's runs, oldest first."""
        return await self._api.items(Run, self._route("runs"))

    async def wait(self) -> Run:
        """Wait until the latest run has ended or is `waiting`, and return that run.

        `requests` says what a waiting run needs.

        Raises:
            NotFound: The thread has had no run.
        """
        while True:
            last = await self.transcript(last=1)
            if not (runs := await self.runs()):
                raise NotFound(f"Thread {self.id!r} has had no run.")
            if runs[-1].status != "running":
                return runs[-1]
            seen = last[0].id if last else None
            async with aclosing(self.events(after=seen or 0)) as events:
                async for event in events:
                    if event.type == "run":
                        break

    async def stop(self, *, keep_queue: bool = True) -> None:
        """Stop the active run at once, and end the command that it is waiting for.

        Args:
            keep_queue: Whether the messages in the inbox stay there. If they do, they start nothing
                until `send_now` is called.
        """
        await self._api.call("POST", self._route("stop"), document={"keep_queue": keep_queue})

    async def requests(self) -> list[Request]:
        """Return what the active run is waiting for, such as an approval or an answer."""
        return await self._api.items(Request, self._route("requests"))

    async def answer(self, request: Request, allow: bool = True, *, text: str = "") -> None:
        """Answer one of `requests`. The run goes on once it has what it needs.

        Args:
            request: The request to answer.
            allow: Whether to approve the tool call, or to allow the host.
            text: The answer to a question.

        Raises:
            NotFound: The run is not waiting for this. Someone else may have answered it.
            Conflict: The request is of the kind `project`, which no person can answer.
        """
        path = self._route("requests", request.id, "answer")
        await self._api.call("POST", path, document={"allow": allow, "text": text})

    def events(self, *, after: int = 0, live: bool = False) -> AsyncGenerator[Event]:
        """Yield the thread's events, and then new ones as they come, without end.

        Args:
            after: The id of the last event to leave out. With 0, all are yielded.
            live: Whether to add `live` events, with the model's text and commands' output as they
                come.
        """
        return self._api.events(Event, self._route("events"), after=after, live=live)

    async def transcript(self, *, last: int | None = None) -> list[Event]:
        """Return the thread's events so far, oldest first.

        Args:
            last: How many of the latest events to return, up to 1,000. By default, all.
        """
        query = {"limit": last} if last else {"after": 0, "limit": 1000}
        return await self._api.items(Event, self._route("transcript"), **query)

    async def markdown(self) -> str:
        """Return the conversation as a Markdown document."""
        return (await self._api.read("GET", self._route("markdown"))).decode()

    async def context(self) -> ContextUse:
        """Return how much of the model's context window the thread uses."""
        return await self._api.get(ContextUse, "GET", self._route("context"))

    async def compact(self) -> ContextUse:
        """Have the model summarise the older conversation, and return the use of the context.

        The transcript stays whole. During a run, the summary is made before the run's next step.

        Raises:
            Conflict: The model failed to give a summary.
        """
        return await self._api.get(ContextUse, "POST", self._route("context", "compact"))

    async def write_document(self, text: str) -> None:
        """Replace the Thread Context Document, the notes that are kept whole through summaries.

        Args:
            text: The document's new content. The model is told of the change.
        """
        await self._api.call("PUT", self._route("context", "document"), document={"text": text})

    async def upload(
        self, local: PathLike, name: str | None = None, *, progress: Progress | None = None
    ) -> Source:
        """Add a local file as a source. It replaces a source of the same name.

        The source appears in `/home/user/sources`, and is attached to the next message.

        Args:
            local: The file on this machine.
            name: The source's name. By default, the file's.
            progress: A function to call with the size in bytes of each piece that is sent.

        Raises:
            TooLarge: The thread's sources would exceed 100,000,000 bytes together.
            TooMany: The thread has as many sources as it may.
            Invalid: The name is not a plain file name.
            OSError: The local file cannot be read.
        """
        with disk.open_regular(os.fspath(local)) as file:
            path = self._route("sources", name or os.path.basename(local))
            size = os.fstat(file.fileno()).st_size
            body = counted(disk.chunks(file, size), progress)
            headers = {"Content-Length": str(size)}  # So that one too large is refused at once.
            return await self._api.get(Source, "PUT", path, body=body, headers=headers)

    async def add_source(self, name: str, content: bytes) -> Source:
        """Add bytes as a source. In all else this is like `upload`.

        Args:
            name: The source's file name.
            content: The file's content.
        """
        return await self._api.get(Source, "PUT", self._route("sources", name), body=content)

    async def sources(self) -> list[Source]:
        """Return the thread's sources."""
        return await self._api.items(Source, self._route("sources"))

    async def remove_source(self, name: str) -> None:
        """Remove a source from this thread, and from the forks that share it.

        Args:
            name: The source's name.

        Raises:
            NotFound: The thread has no such source.
        """
        await self._api.call("DELETE", self._route("sources", name))
