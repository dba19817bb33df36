"""What the model can do. A tool is a function with a model of its arguments."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator
from pydantic_core import PydanticUseDefault
from sqlalchemy import Executable

from sandboxd_agent.models import Offer
from sandboxd_agent.threads.history import ToolCall
from sandboxd_agent.threads.thread import Note, Thread
from sandboxd_agent.workspace.library import Library

from . import schemas

if TYPE_CHECKING:
    from sandboxd_agent.loop.run_setup import Setup


@dataclass
class Outcome:
    text: str
    error: bool = False
    images: list[dict[str, str]] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    row: dict[str, Any] = field(default_factory=dict)
    also: list[Executable] = field(default_factory=list)
    """Events, changes to the thread, and other rows that are stored together with the result."""
    hosts: set[tuple[str, int]] = field(default_factory=set)
    """Those that it is still waiting for."""
    commands: dict[str, bool] = field(default_factory=dict)
    """By id, whether a command that outlasts its call, or once did, is still running."""


@dataclass(frozen=True)
class Use:
    thread: Thread
    call: ToolCall
    setup: "Setup"
    library: Library
    turn_is_due: Callable[[float | None], Coroutine[Any, Any, None]]
    """Returns after so many seconds, or the usual number, or as soon as a person has written."""


class Arguments(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, extra="forbid")

    @field_validator("*", mode="before")
    @classmethod
    def _null_is_left_out(cls, value: object) -> object:
        if value is None:
            raise PydanticUseDefault
        return value


@dataclass(frozen=True)
class Tool:
    offer: Offer
    run: Callable[[Use, str], Awaitable[Outcome]]
    """Takes the arguments as JSON."""
    repeatable: bool = True
    """Whether it is safe to run again when nobody knows if it ran."""
    writes: bool = False
    """Whether it can change the working files."""
    mode: str = "on"


def tool(
    *, repeatable: bool = True, writes: bool = False, description: str | None = None
) -> Callable[[Callable[[Use, Any], Awaitable[Outcome]]], Tool]:
    """The function's name and docstring are the tool's, and its second parameter the arguments."""

    def make(function: Callable[[Use, Any], Awaitable[Outcome]]) -> Tool:
        _, given = inspect.signature(function).parameters.values()
        arguments: type[Arguments] = given.annotation
        text = description or inspect.getdoc(function) or ""
        offer = Offer(function.__name__, text, schemas.bare(arguments.model_json_schema()))

        async def run(use: Use, json: str) -> Outcome:
            try:
                parsed = arguments.model_validate_json(json or "{}")
            except ValidationError as error:
                raise ValueError(_mistakes(error, offer)) from None
            return await function(use, parsed)

        return Tool(offer, run, repeatable, writes)

    return make


def _mistakes(error: ValidationError, offer: Offer) -> str:
    causes = [f"{'.'.join(map(str, e['loc']))} {e['msg']}".strip() for e in error.errors()]
    names = ", ".join(offer.schema["properties"])
    return f"Bad arguments: {'; '.join(causes)}. The arguments of {offer.name} are: {names}."
