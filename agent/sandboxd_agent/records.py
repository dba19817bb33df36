"""The records with which the agent's routes answer. The agent and its client share them.

A class's docstring is also its description in the OpenAPI document.
"""

from datetime import datetime
from typing import Any, Literal

from sandboxd.protocol.frozen import Frozen

RunStatus = Literal["running", "waiting", "finished", "timed_out", "failed", "stopped"]
ResourceKind = Literal["agents", "connections", "memories", "skills", "projects"]
Delivery = Literal["steer", "next_run"]


class ThreadInfo(Frozen):
    """A thread: one conversation with an agent."""

    id: str
    """The thread's id, which is also that of its sandbox."""
    title: str
    summary: str
    tags: list[str]
    status: RunStatus | None
    """The status of its latest run, or None if it has had none."""
    settings: dict[str, Any]
    """The settings that the thread has of its own, such as `model` and `tools`."""
    agent: str
    """The name of its agent."""
    project: str | None
    """The name of its project, if it is in one."""
    family: str | None
    """The family of models that its first run used. Later runs must use the same family."""
    session: str
    """An id that the thread shares with its forks."""
    forked_from: str | None
    """The id of the thread that it is a fork of, if any."""
    created_at: datetime
    updated_at: datetime


class Run(Frozen):
    """The agent's work in answer to a message."""

    id: str
    thread: str
    status: RunStatus
    """`running`, `waiting`, `finished`, `timed_out`, `failed` or `stopped`."""
    reason: str | None
    """Why the run has this status, where that needs saying."""
    agent: str
    revision: int
    """The revision of the agent that the run uses."""
    model: str | None
    timeout_minutes: float
    """The minutes that the run may work."""
    seconds: float
    """The seconds that it has worked so far. Waiting does not count."""
    input_tokens: int
    cached_tokens: int
    """How many of the input tokens came from the provider's cache."""
    output_tokens: int
    cost: float | None
    """The cost so far in US dollars, or None if the model's price is not known."""
    started_at: datetime
    ended_at: datetime | None
    steps: int = 0
    """How many times the model has replied."""
    max_steps: int | None = None
    """The number of steps after which the run is stopped."""
    max_cost: float | None = None
    """The cost in US dollars after which the run is stopped, if there is a limit."""


class Message(Frozen):
    """A message from a person to the agent. The limits apply to a run that the message starts."""

    id: str
    text: str
    delivery: Delivery
    """`steer` reaches an active run at its next step. `next_run` waits until that run ends."""
    attachments: list[str]
    """The names of the sources that go with it."""
    quote: str | None
    """The passage of an earlier reply that it refers to, if any."""
    timeout_minutes: float | None
    revision: int | None
    """The revision of the agent to use, or None for the current one."""
    state: Literal["waiting", "kept", "delivered", "removed"]
    """A `kept` message was waiting when a run ended early. It starts nothing until it is sent."""
    by: str
    """The member who sent it."""
    created_at: datetime
    run: str | None
    """The id of the run that it was delivered to, once it has been."""
    max_steps: int | None = None
    max_cost: float | None = None


class Event(Frozen):
    """An entry in a thread's log, such as a message, a reply or the result of a tool."""

    id: int | None
    """Its number, counted from 1 in each thread. A `live` event is not stored, and has none."""
    type: str
    """What happened, such as `message`, `reply`, `result` or `run`."""
    run: str | None
    """The id of the run that it belongs to, if any."""
    at: datetime
    data: dict[str, Any]
    """The details, which depend on `type`."""


class Request(Frozen):
    """Something that a waiting run needs before it can go on."""

    id: str
    kind: Literal["approval", "question", "network", "project"]
    """A person's `approval` of a tool call, or answer to a `question` or a `network` question.

    `project` needs no person: the run waits for one in another thread of its project to end.
    """
    text: str
    """What is asked. For `project`, the id of the thread that the run waits for."""


class Source(Frozen):
    """A file that a person gave to a thread."""

    name: str
    size: int
    """Its size in bytes."""
    path: str
    """Where its copy is in the sandbox."""
    created_at: datetime


class ContextUse(Frozen):
    """How much of the model's context window a thread uses. Sizes are in tokens."""

    window: int
    """The size of the model's context window."""
    system_and_tools: int
    """The size of the system prompt with the tools' descriptions."""
    conversation: int
    """The size of the conversation as the model sees it."""
    compact_at: float
    """The share of the window at which the older conversation is summarised."""
    document: str
    """The Thread Context Document: notes that the model keeps whole through every summary."""


class Resource(Frozen):
    """One revision of an agent, a connection, a memory, a skill or a project."""

    name: str
    revision: int
    """Its number, which each save raises. Only an agent keeps its earlier revisions."""
    current: bool
    """Whether this is the revision that runs use by default."""
    spec: dict[str, Any]
    """Its definition, without a connection's credentials or a skill's files."""
    by: str
    """The member who saved it."""
    created_at: datetime


class MemoryRecord(Frozen):
    """One short note in a memory."""

    id: int
    memory: str
    """The name of the memory."""
    text: str
    by: str
    """Who added it."""
    created_at: datetime


class Suggestion(Frozen):
    """A memory, a skill or an added instruction that a run proposes for its agent."""

    id: str
    kind: Literal["memory", "skill", "instructions"]
    name: str
    description: str
    text: str
    """The proposed content."""
    agent: str
    """The name of the agent that would get it."""
    thread: str
    """The id of the thread in which it was proposed."""
    run: str
    """The id of the run that proposed it."""
    created_at: datetime


class OutputInfo(Frozen):
    """One version of an output: a file that the agent saved to the Library."""

    id: str
    """The output's id, which all of its versions share."""
    version: int
    name: str
    """Its file name."""
    title: str
    kind: Literal["document", "table", "page", "slides", "image", "file"]
    media_type: str
    size: int
    """Its size in bytes."""
    digest: str
    """The hash under which its content is stored."""
    thread: str
    """The id of the thread that saved it."""
    run: str | None
    """The id of the run that made this version, or None if a member did."""
    by: str | None
    """The member who made this version by changing a table's rows, or None if a run made it."""
    created_at: datetime


class TableRows(Frozen):
    """Some rows of a table in the Library."""

    columns: list[str]
    """The names of the columns."""
    rows: list[list[str]]
    total: int
    """How many rows the whole table has, without its header."""
