"""Names threads: at once from the first message, and later with the model's help."""

import textwrap
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from sandboxd.errors import NotFound
from sandboxd_agent.models import Models
from sandboxd_agent.models.records import ModelFailed
from sandboxd_agent.threads.history import Turn
from sandboxd_agent.threads.thread import Thread

from .compaction import as_text

_INSTRUCTIONS = """\
Describe this conversation. Answer with JSON alone: \
{"title": "up to eight words", "summary": "a sentence or two", "tags": ["up to five"]}"""


class _Description(BaseModel):
    title: str
    summary: str
    tags: list[str] = []


def quick_title(text: str) -> str:
    """Return the start of the text, as one line of at most 60 characters."""
    line = " ".join(text[:200].split())
    return line if len(line) <= 60 else textwrap.wrap(line, 59)[0] + "…"


async def describe(thread: Thread, models: Models, model: str) -> None:
    """Have the model write the thread's summary, tags and title. A person's title stays.

    A failure is ignored, as the next run that finishes tries again.
    """
    turns = thread.history.turns
    excerpt = "".join(as_text(turn)[:1500] for turn in dict.fromkeys([*turns[:1], *turns[-1:]]))
    with suppress(ModelFailed, ValidationError, NotFound):
        reply = await models.ask(model, _INSTRUCTIONS, [Turn("user", 0, excerpt)], max_tokens=2000)
        json = reply.text[reply.text.find("{") : reply.text.rfind("}") + 1]
        found = _Description.model_validate_json(json)
        async with thread.lock:
            row = {"summary": found.summary[:1000], "tags": [tag[:40] for tag in found.tags[:5]]}
            if found.title.strip() and not thread.row["named_by_person"]:
                row["title"] = quick_title(found.title)
            await thread.commit(("changed", {"what": "thread"}), row=row)
