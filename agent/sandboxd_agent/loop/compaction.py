"""Replaces the older part of the model's context with a summary. The transcript is untouched."""

from contextlib import suppress
from dataclasses import dataclass

from sandboxd.errors import SandboxdError
from sandboxd.toolkit.text import both_ends
from sandboxd_agent.models import Models
from sandboxd_agent.models.records import ModelFailed, WindowExceeded
from sandboxd_agent.threads.history import Turn
from sandboxd_agent.threads.thread import Thread
from sandboxd_agent.threads.token_counts import characters_for, tokens_in

from .usage import charged

_INSTRUCTIONS = """\
You keep the notes on a conversation between a user and an agent, so that the agent can go on \
without the conversation itself. Write the notes anew, taking in the next part. Keep what the user \
asked for and corrected, what was done and found, exact figures, names and paths, and what is left \
to do. Answer with the notes alone, in at most {words} words."""
_SUMMARY = "[The conversation so far, in short. Go on from here.]"
_NO_SUMMARY = "[No summary could be written. These are the conversation's two ends.]"
_NOTES_TOKENS, _QUOTED_TOKENS, _LONGEST_QUOTE = 4000, 2000, 600
_SMALL_WINDOW = 32_768


class NoSummary(ModelFailed):
    """The model wrote no summary, or none that was whole, so nothing was compacted."""


def as_text(turn: Turn) -> str:
    """Write out a turn and its calls, for a model that is to read about the conversation."""
    calls = [f"\ncalls {part['name']} {part['arguments']}" for part in turn.parts if "name" in part]
    return f"{turn.role}: {turn.text}{''.join(calls)}\n\n"


async def compact(
    thread: Thread, models: Models, model: str, window: int, must: bool = False
) -> None:
    """Make the context fit well within `window` tokens. The thread must have no open call.

    With `must`, the conversation's two ends stand in for a summary that the model cannot write.
    Without it, that raises `NoSummary`.
    """
    async with thread.compacting:
        if not (older := _turns_to_sum_up(thread.history.turns, window // 4)):
            return
        text = "".join(map(as_text, older))
        try:
            notes = f"{_SUMMARY}\n{await _SummaryWriter(thread, models, model, window).notes(text)}"
        except NoSummary:
            if not must:
                raise
            notes = f"{_NO_SUMMARY}\n{both_ends(text, characters_for(window / 8, text))}"
        quoted = _latest_messages(older, min(_QUOTED_TOKENS, window // 8))
        running = await _running_commands(thread)
        async with thread.lock:
            sections = [notes]
            if quoted:
                sections.insert(0, "\n\n".join(["[The user's earlier messages:]", *quoted]))
            if document := thread.row["document"]:
                sections.append(f"[The Thread Context Document:]\n{document}")
            if running:
                sections.append("\n".join(["[Commands that you left running:]", *running.values()]))
            data = {"through": older[-1].event, "text": "\n\n".join(sections)}
            data |= {"messages": quoted, "running": list(running)}
            await thread.commit(("compacted", data))


async def _running_commands(thread: Thread) -> dict[str, str]:
    """Return, by id, a line on the present state of each command that the model left running."""
    running = {}
    for id in [id for id, was_running in thread.history.commands.items() if was_running]:
        with suppress(SandboxdError):
            info = await thread.box.command(id).info()
            running[id] = f"{id} ({'still running' if info.running else 'ended'}): {info.command}"
    return running


def _turns_to_sum_up(turns: list[Turn], room: int) -> list[Turn]:
    """Return all turns except those that the model is about to answer, as far as `room` allows."""
    start = len(turns)
    for index in range(len(turns) - 1, 0, -1):
        turn = turns[index]
        room -= turn.tokens
        is_answer = turn.role == "assistant" and not any("name" in part for part in turn.parts)
        if room < 0 or is_answer:
            break
        # A result needs its call, and turns that were stored as one event cannot be parted.
        if turn.role != "tool" and turns[index - 1].event != turn.event:
            start = index
        if turn.role == "assistant":
            break
    return turns[:start]


def _latest_messages(turns: list[Turn], room: int) -> list[str]:
    """Quote people's latest messages in `room` tokens, so that a poor summary cannot lose them."""
    quoted: list[str] = []
    for message in reversed([message for turn in turns for message in turn.messages]):
        share = min(room / 2, _LONGEST_QUOTE)  # A long one must leave room for those before it.
        if tokens_in(message) > share:
            if share < 40:
                continue
            message = both_ends(message, characters_for(share - 20, message))
        room -= tokens_in(message)
        quoted.insert(0, message)
    return quoted


@dataclass
class _SummaryWriter:
    """Has a model write a summary, and charges each reply to the thread's active run, if any."""

    thread: Thread
    models: Models
    model: str
    window: int

    async def notes(self, text: str) -> str:
        """Return a summary of the text. The model reads it in pieces, so any length will do."""
        notes, tokens = "", self.window / 2
        while text:
            size = characters_for(tokens, text[: int(tokens * 4)])
            try:
                notes = await self._add(notes, text[:size])
            except WindowExceeded:
                if (tokens := tokens / 2) < 150:
                    raise
                continue
            text = text[size:]
        return notes

    async def _add(self, notes: str, part: str) -> str:
        """Return the notes, rewritten to take in the next part of the conversation.

        Reasoning counts as output, so a second try asks for fewer words and allows more tokens.
        """
        turn = Turn("user", 0, f"The notes so far:\n{notes}\n\nThe next part:\n{part}")
        usual = min(_NOTES_TOKENS, self.window // 8)
        most = self.window // 4 if self.window <= _SMALL_WINDOW else None
        for words, max_tokens in ((usual // 3, usual), (usual // 6, most)):
            instructions = _INSTRUCTIONS.format(words=words)
            reply = await self.models.ask(self.model, instructions, [turn], max_tokens=max_tokens)
            async with self.thread.lock:
                if self.thread.run:
                    await self.thread.commit(run=charged(self.thread.current_run(), reply))
            if reply.refusal:
                raise NoSummary(f"The provider refused to write a summary ({reply.refusal}).")
            if reply.text and not reply.cut and tokens_in(reply.text) <= self.window // 3:
                return reply.text
        raise NoSummary("The model wrote no whole summary, so nothing was compacted.")
