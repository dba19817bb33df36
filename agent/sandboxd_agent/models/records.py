"""What goes to a model and what comes back, in terms that belong to no provider."""

from dataclasses import dataclass, field
from typing import Any


class ModelFailed(Exception):
    """The model gave nothing that the run can use. The text is the run's `reason`."""


class Unavailable(ModelFailed):
    """The same request may work later."""

    def __init__(self, text: str, retry_after: float | None = None) -> None:
        super().__init__(text)
        self.retry_after = retry_after


class Rejected(ModelFailed):
    """The provider objects to something in the request, such as an image or a tool's schema."""


class WindowExceeded(ModelFailed):
    """The conversation is too long. `window` is the model's, if the provider named it."""

    def __init__(self, text: str, window: int | None = None) -> None:
        super().__init__(f"The conversation does not fit the model: {text}")
        self.window = window


@dataclass(frozen=True)
class Abilities:
    window: int
    """In tokens."""
    sees_images: bool = True
    truncates: bool = False
    """Whether its server cuts a request that is too long, instead of refusing it."""


@dataclass(frozen=True)
class ToolOffer:
    """A tool, as the model sees it."""

    name: str
    description: str
    schema: dict[str, Any]


@dataclass(frozen=True)
class Reply:
    parts: list[dict[str, Any]] = field(default_factory=list)
    """Empty if the model said nothing that can be used."""
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    cut: bool = False
    """Whether it reached the model's limit on output."""
    cut_call: str | None = None
    """The tool that it was calling when it was cut. That call is not among the parts."""
    refusal: str | None = None
    """The provider's reason, if it refused to answer."""
    origin: dict[str, Any] = field(default_factory=dict)
    """What the provider must see again with the reply as a whole."""

    @property
    def text(self) -> str:
        return "".join(part["text"] for part in self.parts if part["type"] == "text")
