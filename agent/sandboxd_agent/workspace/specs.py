"""What each kind of resource is made of, as a builder writes it."""

from typing import Annotated, Literal, Self

from pydantic import Base64Bytes, BeforeValidator, ConfigDict, Field, HttpUrl, model_validator

from sandboxd.protocol.records import NAME_PATTERN
from sandboxd.services.inputs import Document


def _tidy(value: object) -> object:
    """Ignore the case of a name or a keyword, and the space around it."""
    return value.strip().lower() if isinstance(value, str) else value


Name = Annotated[str, Field(pattern=NAME_PATTERN), BeforeValidator(_tidy)]
Names = Annotated[list[Name], Field(max_length=100)]
Minutes = Annotated[float, Field(ge=10, le=240)]
Steps = Annotated[int, Field(ge=1, le=100_000)]
Dollars = Annotated[float, Field(gt=0, le=100_000)]
Mode = Annotated[Literal["on", "ask", "off"], BeforeValidator(_tidy)]
Description = Annotated[str, Field(max_length=1024)]
_HeaderName = Annotated[str, Field(pattern=r"^[\w-]+$")]
_HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$")]


class Spec(Document):
    """The base of all specs. It refuses unknown fields, and strips the space around each text."""

    model_config = ConfigDict(str_strip_whitespace=True)


class Agent(Spec):
    """A model with its instructions, tools, knowledge and limits."""

    description: Description = ""
    model: str | None = Field(default=None, max_length=200)
    instructions: str = Field(default="", max_length=50_000)
    tools: dict[str, Mode] = Field(
        default_factory=dict,
        description="By a tool's name, or a connection's for all of its tools.",
    )
    connections: Names = Field(default_factory=list)
    memories: Names = Field(default_factory=list)
    skills: Names = Field(default_factory=list)
    template: str | None = Field(default=None, max_length=128)
    timeout_minutes: Minutes | None = None
    max_steps: Steps | None = None
    max_cost: Dollars | None = None
    learning: Annotated[Literal["off", "ask", "automatic"], BeforeValidator(_tidy)] = "ask"


class Connection(Spec):
    """An MCP server, which is reached at `url` or started by `command`."""

    url: HttpUrl | None = None
    headers: dict[_HeaderName, _HeaderValue] = Field(default_factory=dict)
    internal: bool = Field(default=False, description="The URL may lead inside. Takes an admin.")
    command: list[str] = Field(default_factory=list, description="On the host. Takes an admin.")
    env: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("give either a url or a command")
        return self


class Described(Spec):
    """A memory or a project, whose only setting is its description."""

    description: Description = ""


class Skill(Spec):
    """A folder of instructions and files that an agent can load."""

    files: dict[str, Base64Bytes] = Field(max_length=500, description="By path, with SKILL.md.")


class ThreadOverrides(Spec):
    """The settings that a thread can have of its own. Where one is None, the agent's applies."""

    model: str | None = Field(default=None, max_length=200)
    tools: dict[str, Mode] | None = Field(default=None, description="No looser than the agent's.")
    timeout_minutes: Minutes | None = None
    max_steps: Steps | None = None
    max_cost: Dollars | None = None
    compact_at: float | None = Field(default=None, ge=0.5, le=0.9)
    memories: Names | None = None
    skills: Names | None = None


class ThreadSettings(ThreadOverrides):
    """A thread's own settings, with its agent and project, which are fixed when it is made."""

    agent: Name | None = None
    project: Name | None = None
