"""The agent's settings, from SANDBOXD_* variables. Providers read their own usual variables."""

from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


def _split_names(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class AgentSettings(BaseSettings):
    """Each field comes from the variable of its name: `model` from SANDBOXD_MODEL."""

    model_config = SettingsConfigDict(
        env_prefix="SANDBOXD_", env_ignore_empty=True, str_strip_whitespace=True
    )

    model: str | None = None
    """The default model, as provider:name."""
    models: Annotated[list[str], NoDecode, BeforeValidator(_split_names)] = []
    """Further models to offer, separated by commas or spaces."""
    context_window: int | None = Field(default=None, ge=2048)
    """The model's window in tokens. If a local server reports a smaller one, that is used."""
    command_wait_seconds: float = Field(default=30, ge=1)
    """How long the model waits for a command before it is told that it is still running."""
