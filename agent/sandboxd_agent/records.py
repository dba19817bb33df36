"""What the agent's routes answer with. They are here because the client shares them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

RunStatus = Literal["running", "waiting", "finished", "timed_out", "failed", "stopped"]
ResourceKind = Literal["agents", "connections", "memories", "skills", "projects"]
Delivery = Literal["steer", "next_run"]


@dataclass(frozen=True)
class ThreadInfo:
    id: str
    title: str
    summary: str
    tags: list[str]
    status: RunStatus | None
    """Of its latest run."""
    settings: dict[str, Any]
    """Those that are set for this thread: model, tools, timeout_minutes and the like."""
    agent: str
    project: str | None
    family: str | None
    """The provider family that its first run used, and that it is bound to."""
    session: str
    """Shared with its forks."""
    forked_from: str | None
    created_at: datetime
    updated_at: datetime


@dataclass(frozen=True)
class Run:
    id: str
    thread: str
    status: RunStatus
    reason: str | None
    agent: str
    revision: int
    model: str | None
    timeout_minutes: float
    seconds: float
    """Spent so far, without waiting."""
    input_tokens: int
    cached_tokens: int
    """Those of the input tokens that came from the provider's cache."""
    output_tokens: int
    cost: float | None
    """In US dollars, where the model's price is known."""
    started_at: datetime
    ended_at: datetime | None
    steps: int = 0
    """How often the model has replied."""
    max_steps: int | None = None
    max_cost: float | None = None


@dataclass(frozen=True)
class Message:
    id: str
    text: str
    delivery: Delivery
    attachments: list[str]
    quote: str | None
    timeout_minutes: float | None
    revision: int | None
    state: Literal["waiting", "kept", "delivered", "removed"]
    """One that was kept after a stop or a failure waits until it is sent again."""
    by: str
    created_at: datetime
    run: str | None
    """The run that it was delivered to."""
    max_steps: int | None = None
    max_cost: float | None = None


@dataclass(frozen=True)
class Event:
    id: int | None
    """Counts from 1 in each thread. A live piece, which is not stored, has none."""
    type: str
    run: str | None
    at: datetime
    data: dict[str, Any]


@dataclass(frozen=True)
class Request:
    """What a waiting run needs: a person or, for `project`, the end of a run in that thread."""

    id: str
    kind: Literal["approval", "question", "network", "project"]
    text: str


@dataclass(frozen=True)
class Source:
    name: str
    size: int
    path: str
    """In the sandbox."""
    created_at: datetime


@dataclass(frozen=True)
class ContextUse:
    """In tokens."""

    window: int
    system_and_tools: int
    conversation: int
    compact_at: float
    document: str
    """The Thread Context Document."""


@dataclass(frozen=True)
class Resource:
    name: str
    revision: int
    current: bool
    spec: dict[str, Any]
    by: str
    created_at: datetime


@dataclass(frozen=True)
class MemoryRecord:
    id: int
    memory: str
    text: str
    by: str
    created_at: datetime


@dataclass(frozen=True)
class Suggestion:
    id: str
    kind: Literal["memory", "skill", "instructions"]
    name: str
    description: str
    text: str
    agent: str
    thread: str
    run: str
    created_at: datetime


@dataclass(frozen=True)
class OutputInfo:
    """One version of an output."""

    id: str
    version: int
    name: str
    title: str
    kind: Literal["document", "table", "page", "slides", "image", "file"]
    media_type: str
    size: int
    digest: str
    thread: str
    run: str | None
    by: str | None
    """The member who changed a table's rows. Otherwise `run` made it."""
    created_at: datetime


@dataclass(frozen=True)
class TableRows:
    columns: list[str]
    rows: list[list[str]]
    total: int
