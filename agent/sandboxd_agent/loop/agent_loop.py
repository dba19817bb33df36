"""The agent loop. Its state is in the thread's events, so it can resume at any point."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sandboxd.errors import ConnectionFailed, Full, SandboxdError, suggestion
from sandboxd.tasks import Tasks
from sandboxd.toolkit.text import both_ends
from sandboxd_agent.models.records import ModelFailed
from sandboxd_agent.threads.characters import well_formed
from sandboxd_agent.threads.history import ToolCall
from sandboxd_agent.threads.thread import NewEvent, Thread
from sandboxd_agent.threads.token_counts import characters_for
from sandboxd_agent.tools import Outcome, ToolUse
from sandboxd_agent.tools.people import NeedsAnswer

from . import inbox, open_requests, usage
from .briefing import Briefing
from .model_step import ModelStepper
from .run_config import RunConfig, load_config

_LONGEST_RESULT = 30_000
_WARN_EVERY, _MAX_FAILURES = 3, 10
_QUICK_SECONDS = 0.5  # A command gets this long even when a message is waiting.
_UNKNOWN = (
    "[The server restarted during this call, so it is not known whether it took effect. It was"
    " not repeated: check before you try it again.]"
)
_NOT_MADE = "[This call was not made, because the command before it is still running.]"
_FAILS_AGAIN = (
    "That same call has now failed {} times. Do not repeat it. Read the error and try another"
    " way, or tell the user what is wrong."
)
_SAME_AGAIN = "That same call has now given the same result {} times. Use the result and go on."


def result_event(call: ToolCall, outcome: Outcome) -> NewEvent:
    data = {"call": call.key, "name": call.name, "text": outcome.text, "error": outcome.error}
    if outcome.commands:
        data["commands"] = outcome.commands
    return "result", data | {"images": outcome.images}


@dataclass
class AgentLoop:
    """Lets the model reply, and makes its calls, within one run."""

    thread: Thread
    config: RunConfig
    stepper: ModelStepper
    briefing: Briefing
    tasks: Tasks

    async def work(self) -> None:
        """Work until the model has answered, or the run has an open request."""
        thread, history = self.thread, self.thread.history
        await self._prepare_files()
        while not history.requests:
            if history.calls:
                await self._call(next(iter(history.calls.values())))
                continue
            async with thread.lock:
                if steering := inbox.steering(thread):
                    run, memories = thread.current_run(), self.config.memories
                    await inbox.deliver(thread, self.briefing, memories, steering, run)
            if steering:
                await self._prepare_files()
                await self._offer_new_tools()
            elif history.answered:
                break
            if history.repeats.most_failures >= _MAX_FAILURES:
                raise ModelFailed(f"The model made the same failing call {_MAX_FAILURES} times.")
            usage.check_limits(thread.current_run())
            await self.stepper.step(self.config)
        await thread.wait_for_checkpoint()

    async def _prepare_files(self) -> None:
        """Place new messages' sources, and checkpoint the files as people have left them."""
        thread = self.thread
        after = thread.history.latest_input
        with suppress(OSError):  # The agent may have put something in the sources' way.
            await self.briefing.sources.place(thread)
        await thread.wait_for_checkpoint()
        if not thread.history.calls:  # An open call may be running. Its end takes a checkpoint.
            start_checkpoint(thread, self.tasks, after)

    async def _offer_new_tools(self) -> None:
        """Offer the tools that have become useful. Nothing else changes during a run."""
        fresh = await load_config(self.thread, self.stepper.models, self.config.revision)
        self.config = self.config.offering_also(fresh)

    async def _call(self, call: ToolCall) -> None:
        """Make one call and store its result, or open the request that it must wait for."""
        thread, tool = self.thread, self.config.tools.get(call.name)
        await thread.wait_for_checkpoint()
        try:
            outcome = await self._run_tool(call)
        except NeedsAnswer as need:
            async with thread.lock:
                request = open_requests.request_event(call.key, *need.args)
                await open_requests.commit(thread, request)
            return
        except (ConnectionFailed, Full):
            raise
        except (SandboxdError, OSError, ValueError) as error:
            outcome = Outcome(f"[{error}]", error=True)
        outcome.text = await self._shorten(call, well_formed(outcome.text))
        async with thread.lock:
            if outcome.hosts:
                await open_requests.sync_network(thread, outcome.hosts)
            events = self._ending_events(call, outcome)
            await thread.commit(*events, row=outcome.row, also=outcome.also)
        if outcome.events or outcome.commands:
            await self._offer_new_tools()
        if tool and tool.writes:
            start_checkpoint(thread, self.tasks)

    def _ending_events(self, call: ToolCall, outcome: Outcome) -> list[NewEvent]:
        """Return the events that end a call: its result, and what follows from it.

        A model that keeps making the same call also gets a note that tells it so.
        """
        history = self.thread.history
        for host in history.allowed_during_call:
            outcome.text += f"\n[A person allowed {host} while this ran.]"
        events = [result_event(call, outcome), *outcome.events]
        times = history.repeats.count(call, outcome.text, outcome.error) + 1
        if outcome.error and times % _WARN_EVERY == 0:
            events.append(("note", {"text": _FAILS_AGAIN.format(times)}))
        elif times == _WARN_EVERY:
            events.append(("note", {"text": _SAME_AGAIN.format(times)}))
        if outcome.commands.get(call.command_id):  # The calls after it may count on its work.
            later = [other for other in history.calls.values() if other is not call]
            events += [result_event(other, Outcome(_NOT_MADE, error=True)) for other in later]
        return events

    async def _run_tool(self, call: ToolCall) -> Outcome:
        """Run the tool if the call is allowed. A `ValueError` is a message for the model."""
        thread, answer = self.thread, self.thread.history.answers.get(call.key)
        if not (tool := self.config.tools.get(call.name)):
            offered = [offer.name for offer in self.config.offers]
            raise ValueError(f"No such tool. {suggestion(call.name, offered)}")
        if tool.mode == "ask" and not answer:
            raise NeedsAnswer("approval", f"{call.name} {call.arguments}")
        if answer and not answer["allow"]:
            raise ValueError(f"The user declined. {answer['text']}".strip())
        if call.key in thread.history.started:
            return Outcome(_UNKNOWN, error=True)
        if not tool.repeatable:
            async with thread.lock:
                await thread.commit(("call_started", {"call": call.key}))
        config, library = self.config, self.briefing.library
        use = ToolUse(thread, call, config.memories, config.skills, library, self._wait_until_due)
        return await tool.run(use, call.arguments)

    async def _wait_until_due(self, seconds: float | None) -> None:
        """Return when the model should stop waiting for a command. See `ToolUse.wait_until_due`."""
        thread = self.thread
        if seconds is None:
            seconds = self.stepper.models.settings.command_wait_seconds
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds) as patience:
                await asyncio.sleep(_QUICK_SECONDS)
                async for _ in thread.changes:
                    if thread.history.requests:  # The command is waiting for a person.
                        patience.reschedule(None)
                    elif inbox.steering(thread):
                        return
                    elif patience.when() is None:
                        patience.reschedule(asyncio.get_running_loop().time() + seconds)

    async def _shorten(self, call: ToolCall, text: str) -> str:
        """Cut the middle out of a result that is too long, and put the whole in the sandbox."""
        window = (await self.stepper.models.abilities(self.stepper.model)).window
        most = min(_LONGEST_RESULT, characters_for(window / 10, text[: 2 * _LONGEST_RESULT]))
        path, where = f"/tmp/results/{call.key}.txt", ""
        if len(text) > most:
            with suppress(SandboxdError, OSError):
                await self.thread.box.files.write(path, text)
                where = f" The whole is in {path}."
        return both_ends(text, most, where)


def start_checkpoint(thread: Thread, tasks: Tasks, after: int | None = None) -> None:
    """Begin a checkpoint in the background, so that it is taken while the model thinks.

    A fork from the event `after` (by default the latest) or a later one gets its files.
    """
    work = _take_checkpoint(thread, after or thread.last_event)
    thread.saving = tasks.start("take a checkpoint", work)


async def _take_checkpoint(thread: Thread, after: int) -> None:
    """Take a checkpoint. Store an event that names it, if it is new, or says why it failed."""
    made = None
    data: dict[str, Any] = {"after": after, "id": None}
    try:
        made = await thread.box.checkpoints.take("agent", if_changed=True, automatic=True)
        data["id"] = made.id
    except (SandboxdError, OSError) as error:
        data["problem"] = str(error)
    if not made or made != thread.checkpoint:
        async with thread.lock:
            await thread.commit(("checkpoint", data))
        thread.checkpoint = made
