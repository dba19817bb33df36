"""What goes to the model with a message: its sources, mentions and quote, and what is recalled."""

import re
from contextlib import suppress
from dataclasses import dataclass

from sandboxd.errors import SandboxdError
from sandboxd.protocol.layout import HOME
from sandboxd_agent.records import Message
from sandboxd_agent.threads.sources import Sources
from sandboxd_agent.threads.thread import Thread
from sandboxd_agent.tools.knowledge import place_skill
from sandboxd_agent.workspace import memory
from sandboxd_agent.workspace.library import Library

_MENTION = re.compile(
    r'(?<![\w@])@(?:(source|output|table|skill|memory):)?(?:"([^"\n]+)"|([\w.-]*\w))'
)
"""`@name` or `@"a name"`, perhaps with a kind: `@skill:name`."""
_MAX_RECALLED, _MAX_MENTIONS = 5, 20


async def _recall(thread: Thread, memories: list[str], words: str | None, limit: int) -> str:
    """Return as text the records that best match the words or, without words, the latest."""
    found = await thread.database.transact(memory.search, thread.workspace, memories, words, limit)
    return memory.as_text(found)


@dataclass(frozen=True)
class Briefing:
    """Looks up what a message refers to, so that the model need not spend calls on it."""

    sources: Sources
    library: Library

    async def prepare(
        self, thread: Thread, memories: list[str], message: Message
    ) -> tuple[str, list[dict[str, str]]]:
        """Return the text and the images to send with a message. `memories` are searched for it."""
        attached, notes = list(message.attachments), []
        mentions = dict.fromkeys((m[1], m[2] or m[3]) for m in _MENTION.finditer(message.text))
        sources = await self.sources.rows(thread) if mentions else {}
        for kind, name in list(mentions)[:_MAX_MENTIONS]:
            if kind in (None, "source") and name in sources:
                attached.append(name)
            elif note := await self._fetch_mention(thread, kind, name):
                notes.append(note)
            elif kind:
                notes.append(f"[There is no {kind} {name}.]")
        if len(mentions) > _MAX_MENTIONS:
            notes.append(f"[Only the first {_MAX_MENTIONS} mentions were looked up.]")
        if message.quote:
            notes.insert(0, f"[The user quotes your earlier reply:]\n{message.quote}")
        if memories and (found := await _recall(thread, memories, message.text, _MAX_RECALLED)):
            notes.append(f"[From your memory, perhaps of use:]\n{found}")
        listing, images = await self.sources.describe(thread, list(dict.fromkeys(attached)))
        return "\n\n".join(filter(None, [listing, *notes])), images

    async def _fetch_mention(self, thread: Thread, kind: str | None, name: str) -> str | None:
        """Fetch the output, skill or memory of this name. Return a note on it, if it exists."""
        if kind in (None, "output", "table") and (output := await self.library.named(thread, name)):
            path = f"{HOME}/library/{output.name}"
            try:
                async with self.library.content.as_file(output.digest) as file:
                    await thread.box.files.upload(file, path)
            except (SandboxdError, OSError) as error:
                return f"[The {output.kind} {output.name} could not be fetched: {error}]"
            return f"[A copy of the {output.kind} {output.name} ({output.id}) is at {path}.]"
        if kind in (None, "skill"):
            with suppress(SandboxdError, OSError):
                return await place_skill(thread, name)
        if kind in (None, "memory") and (latest := await _recall(thread, [name], None, 20)):
            return f"[The latest records of the memory {name}:]\n{latest}"
        return None
