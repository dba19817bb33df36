"""The tools that the model can call. A tool is a function with a pydantic model of its arguments.

- code.py runs commands and Python cells, and files.py reads and changes working files.
- outputs.py saves files to the Library, and reads and changes its tables.
- knowledge.py has memories, skills, other threads, suggestions and web pages (with pages.py).
- people.py asks the user, and updates the Thread Context Document.
- connected.py makes tools of those that a connection (an MCP server) offers.
- schemas.py simplifies the JSON Schemas of arguments.

loop/toolset.py decides which of them a run gets.
"""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator
from pydantic_core import PydanticUseDefault
from sqlalchemy import Executable

from sandboxd_agent.models.records import ToolOffer
from sandboxd_agent.threads.history import ToolCall
from sandboxd_agent.threads.thread import NewEvent, Thread
from sandboxd_agent.workspace.library import Library

from . import schemas


@dataclass
class Outcome:
    """What a call of a tool came to. `text` and `images` are what the model is told."""

    text: str
    error: bool = False
    images: list[dict[str, str]] = field(default_factory=list)
    events: list[NewEvent] = field(default_factory=list)
    """Further events. They are stored in one transaction with the result, `row` and `also`."""
    row: dict[str, Any] = field(default_factory=dict)
    """New values for columns of the thread's row."""
    also: list[Executable] = field(default_factory=list)
    """Statements that change other tables."""
    hosts: set[tuple[str, int]] = field(default_factory=set)
    """The hosts and ports that the call tried to reach, and that still wait for a person."""
    commands: dict[str, bool] = field(default_factory=dict)
    """For each command that has outlasted a call, by id, whether it is still running."""


@dataclass(frozen=True)
class ToolUse:
    """One call of a tool, with what the run lets the tool work on."""

    thread: Thread
    call: ToolCall
    memories: list[str]
    """The names of the memories that this run may use."""
    skills: list[str]
    """The names of the skills that this run may load."""
    library: Library
    wait_until_due: Callable[[float | None], Coroutine[Any, Any, None]]
    """Returns when the model is due to speak again, even though a command is still running.

    That is after the given seconds (None for the usual number), or as soon as a person has written.
    """


class Arguments(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, extra="forbid")

    @field_validator("*", mode="before")
    @classmethod
    def _null_is_left_out(cls, value: object) -> object:
        """Take null as an argument that was left out, so that it gets its default."""
        if value is None:
            raise PydanticUseDefault
        return value


@dataclass(frozen=True)
class Tool:
    """How a tool is described to the model, and how it is run."""

    offer: ToolOffer
    run: Callable[[ToolUse, str], Awaitable[Outcome]]
    """Runs the tool. The string is the arguments, as the JSON that the model wrote."""
    repeatable: bool = True
    """Whether a call is safe to make again when a restart has left it unknown whether it ran."""
    writes: bool = False
    """Whether the tool can change the working files."""
    mode: str = "on"
    """One of `on`, `ask` (a person approves each call) and `off`."""


def tool(
    *, repeatable: bool = True, writes: bool = False, description: str | None = None
) -> Callable[[Callable[[ToolUse, Any], Awaitable[Outcome]]], Tool]:
    """Make a `Tool` of a function that takes a `ToolUse` and a subclass of `Arguments`.

    The model is sent the function's name, and its docstring unless `description` is given.
    """

    def make(function: Callable[[ToolUse, Any], Awaitable[Outcome]]) -> Tool:
        _, given = inspect.signature(function).parameters.values()
        arguments: type[Arguments] = given.annotation
        text = description or inspect.getdoc(function) or ""
        offer = ToolOffer(function.__name__, text, schemas.bare(arguments.model_json_schema()))

        async def run(use: ToolUse, json: str) -> Outcome:
            try:
                parsed = arguments.model_validate_json(json or "{}")
            except ValidationError as error:
                raise ValueError(_describe_mistakes(error, offer)) from None
            return await function(use, parsed)

        return Tool(offer, run, repeatable, writes)

    return make


def _describe_mistakes(error: ValidationError, offer: ToolOffer) -> str:
    causes = [f"{'.'.join(map(str, e['loc']))} {e['msg']}".strip() for e in error.errors()]
    names = ", ".join(offer.schema["properties"])
    return f"Bad arguments: {'; '.join(causes)}. The arguments of {offer.name} are: {names}."
