"""The agent loop. Its state is in the thread's events, so it can be begun again anywhere."""

import asyncio
from contextlib import suppress
from typing import Any

from sandboxd.errors import ConnectionFailed, Full, SandboxdError, suggestion
from sandboxd.tasks import Tasks
from sandboxd.toolkit.text import both_ends
from sandboxd_agent.models import ModelFailed, Models
from sandboxd_agent.threads.characters import well_formed
from sandboxd_agent.threads.history import ToolCall
from sandboxd_agent.threads.thread import NewEvent, Thread
from sandboxd_agent.threads.tokens import characters_for
from sandboxd_agent.tools import Outcome, ToolUse
from sandboxd_agent.tools.people import NeedsAnswer

from . import inbox, usage, waiting
from .briefing import Briefing
from .run_setup import Setup, setup_of
from .thinking import Thinker

_LONGEST_RESULT = 30_000
_REMARK_EVERY, _MAX_FAILURES = 3, 10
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


def result_note(call: ToolCall, outcome: Outcome) -> NewEvent:
    data = {"call": call.key, "name": call.name, "text": outcome.text, "error": outcome.error}
    commands = {"commands": outcome.commands} if outcome.commands else {}
    return "result", data | {"images": outcome.images} | commands


class Loop:
    def __init__(
        self,
        thread: Thread,
        setup: Setup,
        model: str,
        models: Models,
        briefing: Briefing,
        tasks: Tasks,
    ) -> None:
        self.thread, self.setup, self._models = thread, setup, models
        self._briefing, self._tasks = briefing, tasks
        self._thinker = Thinker(thread, models, model)

    async def work(self) -> None:
        """Until the model has answered, or a person is needed."""
        thread, history = self.thread, self.thread.history
        await self._take_in_messages()
        while not history.requests:
            if history.calls:
                await self._call(next(iter(history.calls.values())))
                continue
            if await inbox.steer(thread, self._briefing, self.setup):
                await self._take_in_messages()
                await self._review_tools()
            elif history.answered:
                break
            if history.repeats.most_failures >= _MAX_FAILURES:
                raise ModelFailed(f"The model made the same failing call {_MAX_FAILURES} times.")
            usage.check_limits(thread.current_run())
            await self._thinker.step(self.setup)
        await thread.wait_for_checkpoint()

    async def _take_in_messages(self) -> None:
        """Place their sources, and save the files as people have left them."""
        thread = self.thread
        after = thread.history.latest_input
        with suppress(OSError):  # The agent may have put something in their way.
            await self._briefing.sources.place(thread)
        await thread.wait_for_checkpoint()
        if not thread.history.calls:  # Or a command may be running, and its end will be saved.
            save_files(thread, self._tasks, after)

    async def _review_tools(self) -> None:
        """Offer the tools that have become useful. All else stays as the run began."""
        fresh = await setup_of(self.thread, self._models, self.setup.revision)
        self.setup = self.setup.offering_also(fresh)

    async def _call(self, call: ToolCall) -> None:
        thread, tool = self.thread, self.setup.tools.get(call.name)
        await thread.wait_for_checkpoint()
        try:
            outcome = await self._outcome(call)
        except NeedsAnswer as need:
            await waiting.ask(thread, call.key, *need.args)
            return
        except (ConnectionFailed, Full):
            raise
        except (SandboxdError, OSError, ValueError) as error:
            outcome = Outcome(f"[{error}]", error=True)
        outcome.text = await self._fit(call, well_formed(outcome.text))
        async with thread.lock:
            if outcome.hosts:
                await waiting.sync_network(thread, outcome.hosts)
            await thread.commit(*self._notes(call, outcome), row=outcome.row, also=outcome.also)
        if outcome.events or outcome.commands:
            await self._review_tools()
        if tool and tool.writes:
            save_files(thread, self._tasks)

    def _notes(self, call: ToolCall, outcome: Outcome) -> list[NewEvent]:
        """The events that end a call."""
        history = self.thread.history
        for host in history.allowed_during_call:
            outcome.text += f"\n[A person allowed {host} while this ran.]"
        notes = [result_note(call, outcome), *outcome.events, *self._remarks(call, outcome)]
        if outcome.commands.get(call.command_id):  # The calls after it may count on its work.
            later = [other for other in history.calls.values() if other is not call]
            notes += [result_note(other, Outcome(_NOT_MADE, error=True)) for other in later]
        return notes

    async def _outcome(self, call: ToolCall) -> Outcome:
        thread, answer = self.thread, self.thread.history.answers.get(call.key)
        if not (tool := self.setup.tools.get(call.name)):
            offered = [offer.name for offer in self.setup.offers]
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
        setup, library = self.setup, self._briefing.library
        use = ToolUse(thread, call, setup.memories, setup.skills, library, self._wait_until_due)
        return await tool.run(use, call.arguments)

    async def _wait_until_due(self, seconds: float | None) -> None:
        """Returns when the model should stop waiting for a command."""
        thread = self.thread
        if seconds is None:
            seconds = self._models.settings.command_wait_seconds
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

    def _remarks(self, call: ToolCall, outcome: Outcome) -> list[NewEvent]:
        """Tell a model that goes round in circles."""
        times = self.thread.history.repeats.count(call, outcome.text, outcome.error) + 1
        if outcome.error and times % _REMARK_EVERY == 0:
            return [("note", {"text": _FAILS_AGAIN.format(times)})]
        if times == _REMARK_EVERY:
            return [("note", {"text": _SAME_AGAIN.format(times)})]
        return []

    async def _fit(self, call: ToolCall, text: str) -> str:
        window, where = (await self._thinker.abilities()).window, ""
        most = min(_LONGEST_RESULT, characters_for(window / 10, text[: 2 * _LONGEST_RESULT]))
        if len(text) > most:
            with suppress(SandboxdError, OSError):
                await self.thread.box.files.write(path := f"/tmp/results/{call.key}.txt", text)
                where = f" The whole is in {path}."
        return both_ends(text, most, where)


def save_files(thread: Thread, tasks: Tasks, after: int | None = None) -> None:
    """Take a checkpoint while the model thinks. It stands for the events from `after` on."""
    thread.saving = tasks.start(
        "take a checkpoint", _checkpoint(thread, after or thread.last_event)
    )


async def _checkpoint(thread: Thread, after: int) -> None:
    """So that a fork from any event since the last one gets the files of that time."""
    made, data = None, dict[str, Any](after=after, id=None)
    try:
        made = await thread.box.checkpoints.take("agent", if_changed=True, automatic=True)
        data["id"] = made.id
    except (SandboxdError, OSError) as error:
        data["problem"] = str(error)
    if not made or made != thread.checkpoint:
        async with thread.lock:
            await thread.commit(("checkpoint", data))
        thread.checkpoint = made
