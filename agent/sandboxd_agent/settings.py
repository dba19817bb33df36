"""The agent's settings, from SANDBOXD_* variables. Providers read their own usual variables."""

from typing import Annotated

from pydantic import BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


def _names(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class AgentSettings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="SANDBOXD_", env_ignore_empty=True, str_strip_whitespace=True
    )

    model: str | None = None
    models: Annotated[list[str], NoDecode, BeforeValidator(_names)] = Field(default_factory=list)
    context_window: int | None = Field(default=None, ge=2048)
    command_wait_seconds: float = Field(default=30, ge=1)
