"""Lists an agent's tools, and checks the tools, memories and skills that its settings name.

Each function runs inside a transaction.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, func, literal, or_, select

from sandboxd.errors import Invalid, NotFound, suggestion
from sandboxd_agent.records import ResourceKind
from sandboxd_agent.storage import tables
from sandboxd_agent.threads.thread import Thread
from sandboxd_agent.tools import Tool, code, connected, files, knowledge, outputs, people
from sandboxd_agent.workspace import connections, resources
from sandboxd_agent.workspace.specs import Agent, ThreadOverrides

_CODE_TOOLS = (code.run_command, code.run_python, code.wait_for_command, code.stop_command)
ALWAYS_ON = {tool.offer.name for tool in _CODE_TOOLS}
BUILT_IN = {
    tool.offer.name: tool
    for tool in (
        *_CODE_TOOLS,
        *(files.read_file, files.write_file, files.edit_file),
        *(people.ask_user, people.update_context_document),
        *(outputs.save_output, outputs.read_rows, outputs.write_rows),
        *(knowledge.read_web_page, knowledge.search_threads, knowledge.suggest),
        *(knowledge.search_memory, knowledge.update_memory, knowledge.load_skill),
    )
}


def stricter(mode: str, other: str) -> str:
    """Return the stricter of two modes of a tool: `on`, `ask` a person before a call, or `off`."""
    return max(mode, other, key=["on", "ask", "off"].index)


def specs_of(
    db: Connection, workspace: str, kind: ResourceKind, names: Iterable[str]
) -> dict[str, dict[str, Any]]:
    """Return the specs of these resources by name, leaving out any that has been deleted."""
    found = {}
    for name in names:
        with suppress(NotFound):
            found[name] = resources.get(db, workspace, kind, name).spec
    return found


def tools_of(db: Connection, workspace: str, agent: Agent) -> dict[str, Tool]:
    """Return the built-in tools and those of the agent's connections, in the agent's modes."""
    tools = {name: replace(t, mode=agent.tools.get(name, "on")) for name, t in BUILT_IN.items()}
    specs = specs_of(db, workspace, "connections", agent.connections)
    listed = [(connection, tool) for connection, spec in specs.items() for tool in spec["tools"]]
    names = connections.tool_names([(connection, tool["name"]) for connection, tool in listed])
    for name, (connection, tool) in zip(names, listed, strict=True):
        mode = agent.tools.get(name, agent.tools.get(connection, "ask"))
        tools[name] = connected.tool_of(name, connection, tool, mode)
    return tools


def held_back_tools(db: Connection, thread: Thread, agent: Agent) -> frozenset[str]:
    """Return the names of the tools that have nothing to work on in this thread yet."""
    threads, saved, messages = tables.threads, tables.outputs, tables.messages
    held_back = set[str]()
    if not thread.history.commands:
        held_back |= {"wait_for_command", "stop_command"}
    others = select(threads.c.id).filter_by(workspace=thread.workspace)
    if not db.scalar(others.where(threads.c.id != thread.id).limit(1)):
        held_back.add("search_threads")
    said = select(func.group_concat(messages.c.text)).filter_by(thread=thread.id).scalar_subquery()
    is_relevant = or_(
        saved.c.scope == thread.row["session"],  # Saved by this thread, or one of its forks.
        func.instr(said, saved.c.name) > 0,
        func.instr(said, saved.c.id) > 0,
        func.instr(literal(agent.instructions), saved.c.name) > 0,
    )
    saved_tables = select(saved.c.id).filter_by(workspace=thread.workspace, kind="table")
    if not db.scalar(saved_tables.where(is_relevant).limit(1)):
        held_back |= {"read_rows", "write_rows"}
    return frozenset(held_back)


def check_agent(db: Connection, workspace: str, agent: Agent) -> None:
    """Refuse an agent that names something which does not exist, or sets an impossible mode."""
    for name in agent.connections:
        resources.get(db, workspace, "connections", name)
    _check_names(db, workspace, agent, [*tools_of(db, workspace, agent), *agent.connections])


def check_choices(db: Connection, workspace: str, agent: Agent, chosen: ThreadOverrides) -> None:
    """Check a thread's settings as `check_agent` would. They may not loosen the agent's modes."""
    tools = tools_of(db, workspace, agent)
    _check_names(db, workspace, chosen, list(tools))
    for name, mode in (chosen.tools or {}).items():
        if (least := stricter(mode, tools[name].mode)) != mode:
            raise Invalid(f"The agent has {name} at {least!r}. A thread cannot loosen that.")


def _check_names(
    db: Connection, workspace: str, given: Agent | ThreadOverrides, known_tools: list[str]
) -> None:
    for name in given.memories or []:
        resources.get(db, workspace, "memories", name)
    for name in given.skills or []:
        resources.get(db, workspace, "skills", name)
    for name, mode in (given.tools or {}).items():
        if name not in known_tools:
            raise Invalid(f"There is no tool {name!r}. {suggestion(name, known_tools)}")
        if mode != "on" and name in ALWAYS_ON:
            raise Invalid(f"{name} is always on.")
        if mode == "ask" and name == "ask_user":
            raise Invalid(f"{name} asks anyway.")
