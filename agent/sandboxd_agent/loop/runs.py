"""Starts, resumes and ends runs. A run lives here, whatever becomes of the client that began it."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sandboxd.errors import Conflict, DiskFull, Full, Invalid, SandboxdError
from sandboxd.tasks import Tasks
from sandboxd.toolkit.text import both_ends
from sandboxd_agent.models import ModelFailed, Models, Reply, family_of
from sandboxd_agent.records import Message, Run, RunStatus
from sandboxd_agent.storage.rows import now
from sandboxd_agent.threads.thread import NewEvent, Thread
from sandboxd_agent.tools import Outcome, code
from sandboxd_agent.workspace import learning

from . import compaction, inbox, titles, waiting
from .briefing import Briefing
from .loop import Loop, result_note, save_files
from .run_setup import setup_of
from .thinking import reply_note
from .usage import LimitReached

log = logging.getLogger(__name__)

NO_MODEL = (
    "No model is configured. Set SANDBOXD_MODEL to provider:name, such as"
    " anthropic:claude-sonnet-5-6, with the provider's key (ANTHROPIC_API_KEY, OPENAI_API_KEY), and"
    " restart sandboxd. Sandboxes work without one."
)
_HEARTBEAT_SECONDS = 10
_RETRY_SECONDS = 1


def settling(thread: Thread, outputs: dict[str, str], why: str) -> list[NewEvent]:
    """The events that leave no request unanswered and no call without a result."""
    history = thread.history
    notes = [waiting.answer_note(id, False) for id in history.requests]
    for call in history.calls.values():
        began = call.key in outputs or call.key in history.started
        state = "was cut off, and may have taken effect" if began else "was not made"
        text = f"{both_ends(outputs.get(call.key, ''), 4000)}\n[{why} This call {state}.]".lstrip()
        notes.append(result_note(call, Outcome(text, error=True)))
    return notes


async def _waiting_for_room(thread: Thread, work: Callable[[], Awaitable[None]]) -> None:
    """Begin the work again for as long as the host is full. That time does not count."""
    refused_at, events_then = 0.0, -1
    while True:
        try:
            return await work()
        except DiskFull:
            raise
        except Full as full:
            if events_then != thread.last_event:
                log.info("A run waits for room on the host", extra={"thread_id": thread.id})
                thread.show("output", f"[Waiting for room. {full}]\n")
            elif thread.running_since:  # It has done nothing since it was last refused.
                thread.running_since += time.monotonic() - refused_at
            refused_at, events_then = time.monotonic(), thread.last_event
            await asyncio.sleep(_RETRY_SECONDS)


class Runs:
    """Its public methods are called with the thread's lock held, unless they say otherwise."""

    def __init__(self, models: Models, briefing: Briefing) -> None:
        self.models, self._briefing = models, briefing
        self.on_end: Callable[[Thread], Coroutine[Any, Any, None]] | None = None
        self.tasks = Tasks()
        self._drivers: dict[Thread, asyncio.Task[None]] = {}

    async def send(self, thread: Thread, key: str | None, **given: Any) -> Message:
        if known := await inbox.find_by_key(thread, key):
            return known
        await setup_of(thread, self.models, given["revision"])  # It must exist.
        message = await inbox.add(thread, self._briefing.sources, key=key, **given)
        with suppress(DiskFull):  # It is stored, and will be taken up when there is room.
            await self.advance(thread)
        waits = any(other.id == message.id for other in thread.inbox)
        return (
            message
            if waits or not thread.run
            else replace(message, state="delivered", run=thread.run.id)
        )

    async def advance(self, thread: Thread) -> None:
        """Do whatever the thread's state calls for."""
        if not thread.run and (due := [m for m in thread.inbox if m.state == "waiting"]):
            await self._start(thread, due[0])
        await waiting.sync_project(thread)
        asked = [
            request for request in thread.history.requests.values() if request.kind == "question"
        ]
        if asked and (said := inbox.steering(thread)):
            text, network = "[The answer follows.]", thread.box.network
            await waiting.answer(thread, asked[0].id, True, text, said[0].by, network)
        if thread.run and thread.run.status == "running" and thread not in self._drivers:
            thread.running_since = thread.running_since or time.monotonic()
            driver = self._drivers[thread] = self.tasks.start(
                f"run {thread.id}", self._drive(thread)
            )
            self.tasks.start(f"time {thread.id}", self._keep_time(thread, driver))

    async def _start(self, thread: Thread, message: Message) -> None:
        setup = await setup_of(thread, self.models, message.revision)
        minutes = message.timeout_minutes or setup.timeout_minutes
        run = Run(
            f"r{secrets.token_hex(8)}",
            thread.id,
            "running",
            None,
            setup.agent,
            setup.revision,
            setup.model,
            minutes,
            seconds=0,
            input_tokens=0,
            cached_tokens=0,
            output_tokens=0,
            cost=None,
            started_at=now(),
            ended_at=None,
            max_steps=message.max_steps or setup.max_steps,
            max_cost=message.max_cost or setup.max_cost,
        )
        row = {"title": thread.row["title"] or titles.quick_title(message.text)}
        await inbox.deliver(thread, self._briefing, setup, [message], run, row=row)

    async def _drive(self, thread: Thread) -> None:
        status: RunStatus = "failed"
        try:
            await self._work(thread)
            return
        except DiskFull:  # Not even its end can be stored, so it goes on when there is room.
            self._drivers.pop(thread, None)
            log.warning("A run waits for room on the disk", extra={"thread_id": thread.id})
            return
        except LimitReached as limit:
            status, reason = "stopped", str(limit)
        except (ModelFailed, SandboxdError) as error:
            reason = str(error)
        except Exception:
            log.exception("The run of %s failed", thread.id)
            reason = "The agent failed. The daemon's log has the cause."
        async with thread.lock:
            if thread.run:
                await self._end(thread, status, reason, keep_queue=True)

    async def _work(self, thread: Thread) -> None:
        model = await self._admit_model(thread)
        setup = await setup_of(thread, self.models, thread.current_run().revision)
        await _waiting_for_room(thread, thread.ensure_sandbox)
        await self.models.find_abilities(model)
        loop = Loop(thread, setup, model, self.models, self._briefing, self.tasks)
        while True:
            await _waiting_for_room(thread, loop.work)
            async with thread.lock:  # So that no message or answer comes between look and leap.
                if thread.history.requests:
                    del self._drivers[thread]
                    return await self.advance(thread)
                if thread.history.answered and not inbox.steering(thread):
                    del self._drivers[thread]
                    await self._finish(thread, setup.spec.learning == "automatic")
                    if not thread.row["summary"]:
                        self.tasks.start(
                            "name a thread", titles.describe(thread, self.models, model)
                        )
                    return await self.advance(thread)

    async def _finish(self, thread: Thread, learns: bool) -> None:
        run = replace(thread.current_run(), status="finished", ended_at=now())
        await thread.commit(
            run=run, then=lambda db: learning.release(db, thread.workspace, run.id, learns)
        )
        self._ended(thread)

    def _ended(self, thread: Thread) -> None:
        if thread.row["project"] and self.on_end:
            self.tasks.start("let a project's next run work", self.on_end(thread))

    async def _admit_model(self, thread: Thread) -> str:
        if not (model := thread.current_run().model):
            raise Invalid(NO_MODEL)
        await self.check_model(thread, model)
        if not thread.row["family"]:
            async with thread.lock:
                await thread.commit(row={"family": family_of(model)})
        return model

    async def check_model(self, thread: Thread | None, model: str) -> None:
        if thread and (family := thread.row["family"]) not in (None, family_of(model)):
            raise Conflict(f"This thread is bound to {family} models, so it cannot use {model}.")
        await self.models.load(model)

    async def _keep_time(self, thread: Thread, driver: asyncio.Task[None]) -> None:
        """The time spent is saved now and then, so that time without a server does not count."""
        while True:
            async with thread.lock:
                if self._drivers.get(thread) is not driver:
                    return
                run = thread.current_run()
                if (left := run.timeout_minutes * 60 - run.seconds) <= 0:
                    reason = f"It reached its timeout of {run.timeout_minutes:g} minutes."
                    await self.stop(thread, reason, keep_queue=True, status="timed_out")
                    return
                if thread.run and run.seconds - thread.run.seconds >= _HEARTBEAT_SECONDS:
                    with suppress(DiskFull):
                        await thread.commit(run=run)
            await asyncio.wait([driver], timeout=min(left, _HEARTBEAT_SECONDS))

    async def stop(
        self, thread: Thread, reason: str, keep_queue: bool | None, status: RunStatus = "stopped"
    ) -> None:
        """With None, waiting messages go on waiting."""
        if driver := self._drivers.get(thread):
            driver.cancel()  # It commits only under the lock, which we hold.
            await asyncio.wait([driver])
        if thread.run:
            await self._end(thread, status, reason, keep_queue)

    async def _end(
        self, thread: Thread, status: RunStatus, reason: str, keep_queue: bool | None
    ) -> None:
        self._drivers.pop(thread, None)
        notes, outputs, live = list[NewEvent](), {}, thread.live
        said = NO_MODEL if reason == NO_MODEL else live.text if live and live.kind == "text" else ""
        if said.strip():
            reply = Reply(
                [{"type": "text", "text": said}] * (said != NO_MODEL), cut=said != NO_MODEL
            )
            kind, data = reply_note(reply, thread.last_event)
            notes.append((kind, data | {"text": said}))
        call = next(iter(thread.history.calls.values()), None)
        if call and (output := await code.abort(thread, call)):
            outputs[call.key] = output
        notes += settling(thread, outputs, reason)
        state = "kept" if keep_queue else "removed"
        queue = [] if keep_queue is None else [replace(m, state=state) for m in thread.inbox]  # type: ignore[arg-type]
        run = replace(thread.current_run(), status=status, reason=reason, ended_at=now())
        thread.live = None
        await inbox.save(thread, queue, *notes, run=run)
        self._ended(thread)
        if call:
            save_files(thread, self.tasks)

    async def send_now(self, thread: Thread, id: str, by: str) -> None:
        message = inbox.get(thread, id)
        await self.stop(thread, f"{by} sent another message.", keep_queue=None)
        await self._start(thread, message)
        await self.advance(thread)

    async def compact(self, thread: Thread) -> None:
        """Without the lock. In a run it is done before the next step."""
        if thread.run:
            thread.compact_soon = True
        elif model := (await setup_of(thread, self.models)).model:
            window = (await self.models.find_abilities(model)).window
            await compaction.compact(thread, self.models, model, window)
        else:
            raise Invalid(NO_MODEL)
