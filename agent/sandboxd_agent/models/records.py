"""What goes to a model and what comes back, in terms that belong to no provider."""

from dataclasses import dataclass, field
from typing import Any


class ModelFailed(Exception):
    """The model gave nothing that the run can use. The text is the run's `reason`."""


class Unavailable(ModelFailed):
    """The provider failed for now, and the same request may work later."""

    def __init__(self, text: str, retry_after: float | None = None) -> None:
        super().__init__(text)
        self.retry_after = retry_after


class Rejected(ModelFailed):
    """The provider objects to something in the request, such as an image or a tool's schema."""


class WindowExceeded(ModelFailed):
    """The conversation is too long. `window` is the model's window, if the provider named it."""

    def __init__(self, text: str, window: int | None = None) -> None:
        super().__init__(f"The conversation does not fit the model: {text}")
        self.window = window


@dataclass(frozen=True)
class Abilities:
    """What a model can take in."""

    window: int
    """The most tokens that the model's context holds."""
    sees_images: bool = True
    truncates: bool = False
    """Whether the model's server cuts a request that is too long, instead of refusing it."""


@dataclass(frozen=True)
class ToolOffer:
    """A tool as it is described to the model. `schema` is the JSON Schema of its arguments."""

    name: str
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class Reply:
    """A model's answer to one request, and what it cost."""

    parts: list[dict[str, Any]] = field(default_factory=list)
    """The pieces of text, reasoning and calls. There are none if nothing in it can be used."""
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    """The price in US dollars, if the model's prices are known."""
    cut: bool = False
    """Whether the reply reached the model's limit on output."""
    cut_call: str | None = None
    """The tool that the model was calling when it was cut off. That call is not in `parts`."""
    refusal: str | None = None
    """The provider's reason, if it refused to answer."""
    origin: dict[str, Any] = field(default_factory=dict)
    """Data about the whole reply that must be sent back to the provider with it."""

    @property
    def text(self) -> str:
        return "".join(part["text"] for part in self.parts if part["type"] == "text")
