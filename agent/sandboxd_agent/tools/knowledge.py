"""Tools for what lies outside the thread: memories, skills, past threads and web pages.

The docstrings of tools are sent to the model. A docstring on a class of arguments would be too.
"""

import base64
import secrets
from dataclasses import replace
from typing import Literal

from pydantic import Field
from sqlalchemy import Connection

from sandboxd.protocol.layout import HOME
from sandboxd.toolkit.report import report_of
from sandboxd_agent.storage.rows import now
from sandboxd_agent.storage.tables import suggestions
from sandboxd_agent.threads import search
from sandboxd_agent.threads.thread import Thread
from sandboxd_agent.workspace import memory, resources
from sandboxd_agent.workspace.memory import MAX_RECORD
from sandboxd_agent.workspace.specs import Description, Name

from . import Arguments, Outcome, ToolUse, pages, tool
from .code import outcome_of

_CURL = "curl -gsSL --fail-with-body --compressed --proto-redir =http,https --max-filesize 5M"


class Search(Arguments):
    words: str = Field(max_length=500)


class UpdateMemory(Arguments):
    memory: Name
    text: str = Field(max_length=MAX_RECORD, description="Empty to only remove a record.")
    replaces: int | None = Field(default=None, ge=1, lt=1 << 62, description="A record's number.")


class LoadSkill(Arguments):
    name: Name


class ReadWebPage(Arguments):
    url: str = Field(pattern=r"^https?://", description="With http:// or https://.")


class Suggest(Arguments):
    kind: Literal["memory", "skill", "instructions"]
    name: Name = Field(default="notes", description="Of the memory or the skill.")
    description: Description = Field(default="", description="For a skill: when to use it.")
    text: str = Field(min_length=1, max_length=MAX_RECORD * 5)


@tool()
async def search_memory(use: ToolUse, given: Search) -> Outcome:
    """Search the memories that you have."""
    database, workspace = use.thread.database, use.thread.workspace
    found = await database.transact(memory.search, workspace, use.memories, given.words, 20)
    return Outcome(memory.as_text(found) or "[Nothing found.]")


@tool(repeatable=False)
async def update_memory(use: ToolUse, given: UpdateMemory) -> Outcome:
    """Keep a decision or a fact for later conversations, or correct one."""
    if given.memory not in use.memories:
        raise ValueError(f"Your memories are: {', '.join(use.memories)}.")

    def write(db: Connection) -> None:
        if given.replaces:
            memory.remove(db, use.thread.workspace, given.memory, given.replaces)
        if given.text:
            memory.add(db, use.thread.workspace, given.memory, given.text, "the agent")

    await use.thread.database.transact(write)
    return Outcome("Saved.")


async def place_skill(thread: Thread, name: str) -> str:
    """Put the skill's files in the sandbox, and return its instructions for the model."""
    skill = await thread.database.transact(resources.private, thread.workspace, "skills", name)
    for path, encoded in skill["files"].items():
        content = base64.b64decode(encoded)
        mode = 0o755 if content.startswith(b"#!") else 0o644
        await thread.box.files.write(f"skills/{name}/{path}", content, mode=mode)
    return f"[The skill {name} has its files in {HOME}/skills/{name}.]\n{skill['body']}"


@tool(writes=True)
async def load_skill(use: ToolUse, given: LoadSkill) -> Outcome:
    """Get a skill's instructions, and its files."""
    if given.name not in use.skills:
        raise ValueError(f"Your skills are: {', '.join(use.skills)}.")
    return Outcome(await place_skill(use.thread, given.name))


@tool()
async def search_threads(use: ToolUse, given: Search) -> Outcome:
    """Search what was said in the team's earlier conversations. All the words must occur."""

    def describe_matches(db: Connection) -> str:
        paragraphs = []
        for found in search.find(db, use.thread.workspace, given.words, skip=0, limit=8):
            if found.id != use.thread.id:
                heading = f"{found.title} ({found.updated_at:%Y-%m-%d}) {found.summary}"
                paragraphs.append("\n".join([heading, *search.passages(db, found.id, given.words)]))
        return "\n\n".join(paragraphs)

    return Outcome(await use.thread.database.transact(describe_matches) or "[Nothing found.]")


@tool()
async def read_web_page(use: ToolUse, given: ReadWebPage) -> Outcome:
    """Fetch a web page whose URL you were given or have found, as text."""
    # The page is fetched from inside the sandbox, so that the thread's own grants decide.
    box = use.thread.box
    command = [*_CURL.split(), given.url]
    result = await box.exec(command, id=use.call.command_id, timeout=120, max_output=2 << 20)
    if "<" in result.stdout[:200] and not result.stdout.lstrip().startswith(("{", "[")):
        if (text := await pages.as_markdown(result.stdout)) is None:
            text = f"{result.stdout}\n[The page is too intricate to convert. This is its HTML.]"
        result = replace(result, stdout=text)
    return outcome_of(await report_of(result))


@tool()
async def suggest(use: ToolUse, given: Suggest) -> Outcome:
    """Suggest keeping something that you learnt: a memory, a skill, or an added instruction."""
    if given.kind == "skill" and not given.description:
        raise ValueError("A skill needs a description.")
    if given.kind == "memory" and len(given.text) > MAX_RECORD:
        raise ValueError(f"A memory's record has {MAX_RECORD:,} characters at most.")
    thread, run = use.thread, use.thread.current_run()
    row = {"id": f"s{secrets.token_hex(8)}", "workspace": thread.workspace, "state": "draft"}
    row |= {"thread": thread.id, "run": run.id, "agent": run.agent, **vars(given)}
    event = ("suggestion", {"id": row["id"], **vars(given)})
    insert = suggestions.insert().values(created_at=now(), **row)
    return Outcome("Noted, for when this run has finished.", events=[event], also=[insert])
