"""Tools for what lies outside the thread: memories, skills, past threads and web pages."""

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


class Query(Arguments):
    words: str = Field(max_length=500)


class Record(Arguments):
    memory: Name
    text: str = Field(max_length=MAX_RECORD, description="Empty to only remove a record.")
    replaces: int | None = Field(default=None, ge=1, lt=1 << 62, description="A record's number.")


class Named(Arguments):
    name: Name


class Page(Arguments):
    url: str = Field(pattern=r"^https?://", description="With http:// or https://.")


class Idea(Arguments):
    kind: Literal["memory", "skill", "instructions"]
    name: Name = Field(default="notes", description="Of the memory or the skill.")
    description: Description = Field(default="", description="For a skill: when to use it.")
    text: str = Field(min_length=1, max_length=MAX_RECORD * 5)


@tool()
async def search_memory(use: ToolUse, given: Query) -> Outcome:
    """Search the memories that you have."""
    thread, names = use.thread, use.memories
    found = await thread.database.transact(
        lambda db: memory.search(db, thread.workspace, names, given.words, 20)
    )
    return Outcome(memory.as_text(found) or "[Nothing found.]")


@tool(repeatable=False)
async def update_memory(use: ToolUse, given: Record) -> Outcome:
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
    """Put its files in the sandbox, and return its instructions."""
    kept = await thread.database.transact(
        lambda db: resources.private(db, thread.workspace, "skills", name)
    )
    for path, encoded in kept["files"].items():
        content = base64.b64decode(encoded)
        mode = 0o755 if content.startswith(b"#!") else 0o644
        await thread.box.files.write(f"skills/{name}/{path}", content, mode=mode)
    return f"[The skill {name} has its files in {HOME}/skills/{name}.]\n{kept['body']}"


@tool(writes=True)
async def load_skill(use: ToolUse, given: Named) -> Outcome:
    """Get a skill's instructions, and its files."""
    if given.name not in use.skills:
        raise ValueError(f"Your skills are: {', '.join(use.skills)}.")
    return Outcome(await place_skill(use.thread, given.name))


@tool()
async def search_threads(use: ToolUse, given: Query) -> Outcome:
    """Search what was said in the team's earlier conversations. All the words must occur."""

    def look(db: Connection) -> list[str]:
        return [
            "\n".join(
                [
                    f"{t.title} ({t.updated_at:%Y-%m-%d}) {t.summary}",
                    *search.passages(db, t.id, given.words),
                ]
            )
            for t in search.find(db, use.thread.workspace, given.words, 0, 8)
            if t.id != use.thread.id
        ]

    return Outcome("\n\n".join(await use.thread.database.transact(look)) or "[Nothing found.]")


@tool()
async def read_web_page(use: ToolUse, given: Page) -> Outcome:
    """Fetch a web page whose URL you were given or have found, as text."""
    # From inside the sandbox, so that the thread's own grants decide.
    options = [
        "--fail-with-body",
        "--compressed",
        "--proto-redir",
        "=http,https",
        "--max-filesize",
        "5M",
    ]
    command = ["curl", "-gsSL", *options, given.url]
    result = await use.thread.box.exec(
        command, id=use.call.command_id, timeout=120, max_output=2 << 20
    )
    if "<" in result.stdout[:200] and not result.stdout.lstrip().startswith(("{", "[")):
        if (text := await pages.as_markdown(result.stdout)) is None:
            text = f"{result.stdout}\n[The page is too intricate to convert. This is its HTML.]"
        result = replace(result, stdout=text)
    return outcome_of(await report_of(result))


@tool()
async def suggest(use: ToolUse, given: Idea) -> Outcome:
    """Suggest keeping something that you learnt: a memory, a skill, or an added instruction."""
    if given.kind == "skill" and not given.description:
        raise ValueError("A skill needs a description.")
    if given.kind == "memory" and len(given.text) > MAX_RECORD:
        raise ValueError(f"A memory's record has {MAX_RECORD:,} characters at most.")
    thread, run = use.thread, use.thread.current_run()
    row = {"id": f"s{secrets.token_hex(8)}", "workspace": thread.workspace, "state": "draft"}
    row |= {"thread": thread.id, "run": run.id, "agent": run.agent, **vars(given)}
    note = ("suggestion", {"id": row["id"], **vars(given)})
    insert = suggestions.insert().values(created_at=now(), **row)
    return Outcome("Noted, for when this run has finished.", events=[note], also=[insert])
