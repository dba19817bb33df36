"""Starts, times and ends runs. A run goes on whatever becomes of the client that began it."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from sandboxd.errors import Conflict, DiskFull, Full, Invalid, NotFound, SandboxdError
from sandboxd.tasks import Tasks
from sandboxd.toolkit.text import both_ends
from sandboxd_agent.models import Models, family_of
from sandboxd_agent.models.records import ModelFailed, Reply
from sandboxd_agent.records import Message, Run, RunStatus
from sandboxd_agent.storage.rows import now
from sandboxd_agent.threads.registry import Threads
from sandboxd_agent.threads.thread import NewEvent, Thread
from sandboxd_agent.tools import Outcome, code
from sandboxd_agent.workspace import learning

from . import inbox, open_requests, titles
from .agent_loop import AgentLoop, result_event, start_checkpoint
from .briefing import Briefing
from .model_step import ModelStepper, reply_event
from .run_config import load_config
from .usage import LimitReached

log = logging.getLogger(__name__)

QueueAfter = Literal["kept", "removed", "unchanged"]
"""What becomes of the waiting messages when a run is cut short."""

NO_MODEL = (
    "No model is configured. Set SANDBOXD_MODEL to provider:name, such as"
    " anthropic:claude-sonnet-5-6, with the provider's key (ANTHROPIC_API_KEY, OPENAI_API_KEY), and"
    " restart sandboxd. Sandboxes work without one."
)
_HEARTBEAT_SECONDS = 10
_RETRY_SECONDS = 1


async def check_model(thread: Thread, models: Models, model: str) -> None:
    """Refuse a model that cannot be loaded, or is of another family than the first run's model."""
    if (family := thread.row["family"]) not in (None, family_of(model)):
        raise Conflict(f"This thread is bound to {family} models, so it cannot use {model}.")
    await models.load(model)


def closing_events(thread: Thread, outputs: dict[str, str], why: str) -> list[NewEvent]:
    """Return the events that decline every open request, and give every open call a result.

    `outputs` has what each interrupted command had printed, by its call's key.
    """
    events = [open_requests.answer_event(id, False) for id in thread.history.requests]
    for call in thread.history.calls.values():
        began = call.key in outputs or call.key in thread.history.started
        state = "was cut off, and may have taken effect" if began else "was not made"
        text = f"{both_ends(outputs.get(call.key, ''), 4000)}\n[{why} This call {state}.]".lstrip()
        events.append(result_event(call, Outcome(text, error=True)))
    return events


async def _retry_while_full(thread: Thread, work: Callable[[], Awaitable[None]]) -> None:
    """Call `work` again for as long as the host is full. The wait is not part of the run's time."""
    refused_at, event_at_refusal = 0.0, -1
    while True:
        try:
            return await work()
        except DiskFull:
            raise
        except Full as full:
            if event_at_refusal != thread.last_event:
                log.info("A run waits for room on the host", extra={"thread_id": thread.id})
                thread.show("output", f"[Waiting for room. {full}]\n")
            elif thread.running_since:  # The run has done nothing since it was last refused.
                thread.running_since += time.monotonic() - refused_at
            refused_at, event_at_refusal = time.monotonic(), thread.last_event
            await asyncio.sleep(_RETRY_SECONDS)


class Runs:
    """The runs of all threads. Each one that is `running` has a task, its driver, to do its work.

    `advance`, `start` and `stop` must be called with the thread's lock held.
    """

    def __init__(self, threads: Threads, models: Models, briefing: Briefing) -> None:
        self.threads, self.models, self._briefing = threads, models, briefing
        self.tasks = Tasks()
        self._drivers: dict[Thread, asyncio.Task[None]] = {}

    async def resume(self, workspace: str, id: str) -> None:
        """Bring a thread's requests up to date with its sandbox's questions, and advance it."""
        with suppress(NotFound):  # A sandbox need not belong to a thread.
            async with self.threads.locked(workspace, id) as thread:
                await open_requests.sync_network(thread)
                await self.advance(thread)

    async def advance(self, thread: Thread) -> None:
        """Do what the thread's state calls for. Call this after any change that may let it go on.

        It starts a run for a waiting message, takes a steering message as the answer to the
        agent's question, and starts a driver for a run that waits for nothing.
        """
        if not thread.run and (due := [m for m in thread.inbox if m.state == "waiting"]):
            await self.start(thread, due[0])
        await open_requests.sync_project(thread)
        questions = [r for r in thread.history.requests.values() if r.kind == "question"]
        if questions and (steering := inbox.steering(thread)):
            id, by = questions[0].id, steering[0].by
            answer = open_requests.answer_event(id, True, "[The answer follows.]", by)
            await open_requests.commit(thread, answer)
        if thread.run and thread.run.status == "running" and thread not in self._drivers:
            thread.running_since = thread.running_since or time.monotonic()
            self._drivers[thread] = self.tasks.start(f"run {thread.id}", self._drive(thread))
            self.tasks.start(f"time {thread.id}", self._keep_time(thread, self._drivers[thread]))

    async def start(self, thread: Thread, message: Message) -> None:
        """Store a new run, and deliver the message to it. `advance` then sets it to work."""
        config = await load_config(thread, self.models, message.revision)
        run = Run(
            id=f"r{secrets.token_hex(8)}",
            thread=thread.id,
            status="running",
            reason=None,
            agent=config.agent,
            revision=config.revision,
            model=config.model,
            timeout_minutes=message.timeout_minutes or config.timeout_minutes,
            seconds=0,
            input_tokens=0,
            cached_tokens=0,
            output_tokens=0,
            cost=None,
            started_at=now(),
            ended_at=None,
            max_steps=message.max_steps or config.max_steps,
            max_cost=message.max_cost or config.max_cost,
        )
        await inbox.deliver(thread, self._briefing, config.memories, [message], run)

    async def _drive(self, thread: Thread) -> None:
        """Do the run's work. If that raises, end the run with the reason."""
        status: RunStatus = "failed"
        try:
            await self._work(thread)
            return
        except DiskFull:  # Not even the run's end can be stored, so it goes on when there is room.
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
                await self._cut_short(thread, status, reason, "kept")

    async def _work(self, thread: Thread) -> None:
        """Work until the run has finished, or must wait for a request to be answered."""
        model = await self._bind_model(thread)
        config = await load_config(thread, self.models, thread.current_run().revision)
        await _retry_while_full(thread, thread.ensure_sandbox)
        await self.models.find_abilities(model)
        stepper = ModelStepper(thread, self.models, model)
        loop = AgentLoop(thread, config, stepper, self._briefing, self.tasks)
        while True:
            await _retry_while_full(thread, loop.work)
            async with thread.lock:  # No message or answer may arrive between check and action.
                if thread.history.requests:
                    del self._drivers[thread]
                    return await self.advance(thread)
                if thread.history.answered and not inbox.steering(thread):
                    del self._drivers[thread]
                    await self._finish(thread, model, config.spec.learning == "automatic")
                    return await self.advance(thread)

    async def _bind_model(self, thread: Thread) -> str:
        """Load and return the run's model. A thread's first run binds it to the model's family."""
        if not (model := thread.current_run().model):
            raise Invalid(NO_MODEL)
        await check_model(thread, self.models, model)
        if not thread.row["family"]:
            async with thread.lock:
                await thread.commit(row={"family": family_of(model)})
        return model

    async def _finish(self, thread: Thread, model: str, auto_accept: bool) -> None:
        """End a run that went well. Its suggestions wait for a person unless `auto_accept`."""
        run = replace(thread.current_run(), status="finished", ended_at=now())
        await thread.commit(
            run=run, then=lambda db: learning.release(db, thread.workspace, run.id, auto_accept)
        )
        self.tasks.start("resume a project's runs", self._resume_project(thread))
        if not thread.row["summary"]:
            self.tasks.start("name a thread", titles.describe(thread, self.models, model))

    async def _resume_project(self, ended: Thread) -> None:
        """Let the next run in the thread's project, if any, work now that this thread's is over."""
        if ended.row["project"]:
            for id in await open_requests.active_in_project(ended):
                await self.resume(ended.workspace, id)

    async def _keep_time(self, thread: Thread, driver: asyncio.Task[None]) -> None:
        """Stop the run at its timeout, and store the time spent now and then.

        After a restart the count goes on from the stored time, so downtime is not part of it.
        """
        while True:
            async with thread.lock:
                if self._drivers.get(thread) is not driver:
                    return None
                run = thread.current_run()
                if (left := run.timeout_minutes * 60 - run.seconds) <= 0:
                    reason = f"It reached its timeout of {run.timeout_minutes:g} minutes."
                    return await self.stop(thread, reason, "kept", status="timed_out")
                if thread.run and run.seconds - thread.run.seconds >= _HEARTBEAT_SECONDS:
                    with suppress(DiskFull):
                        await thread.commit(run=run)
            await asyncio.wait([driver], timeout=min(left, _HEARTBEAT_SECONDS))

    async def stop(
        self, thread: Thread, reason: str, queue: QueueAfter, status: RunStatus = "stopped"
    ) -> None:
        """Stop the thread's run at once. If it has none, nothing changes, not even the queue."""
        if driver := self._drivers.get(thread):
            driver.cancel()  # The driver commits only under the lock, which the caller holds.
            await asyncio.wait([driver])
        if thread.run:
            await self._cut_short(thread, status, reason, queue)

    async def _cut_short(
        self, thread: Thread, status: RunStatus, reason: str, queue: QueueAfter
    ) -> None:
        """End an unfinished run and its command. What had been said and printed is stored."""
        self._drivers.pop(thread, None)
        events, live = [], thread.live
        if reason == NO_MODEL:  # People see this as a reply. Without parts, no model ever does.
            events.append(reply_event(Reply(), NO_MODEL, thread.last_event))
        elif live and live.kind == "text" and live.text.strip():
            so_far = Reply([{"type": "text", "text": live.text}], cut=True)
            events.append(reply_event(so_far, live.text, thread.last_event))
        outputs = {}
        call = next(iter(thread.history.calls.values()), None)
        if call and (output := await code.abort(thread, call)):
            outputs[call.key] = output
        events += closing_events(thread, outputs, reason)
        messages = [] if queue == "unchanged" else [replace(m, state=queue) for m in thread.inbox]
        run = replace(thread.current_run(), status=status, reason=reason, ended_at=now())
        thread.live = None
        await inbox.save(thread, messages, *events, run=run)
        self.tasks.start("resume a project's runs", self._resume_project(thread))
        if call:
            start_checkpoint(thread, self.tasks)
