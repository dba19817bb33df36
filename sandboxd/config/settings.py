"""The daemon's settings: options of `sandboxd serve`, or SANDBOXD_* variables."""

import os
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, ByteSize, Field, FilePath, ValidationError
from pydantic.networks import AnyUrl, UrlConstraints
from pydantic_settings import BaseSettings, SettingsConfigDict

from sandboxd.errors import SetupError
from sandboxd.protocol.discovery import default_state

from .templates import Template, TemplateOptions, read_templates

T = TypeVar("T", bound=BaseSettings)
Directory = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


def _most_of_the_memory() -> ByteSize:
    """Return three quarters of the host's memory."""
    return ByteSize(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4)


class DaemonSettings(BaseSettings, TemplateOptions):
    """The settings that docs/operating.md lists, with the values of the default template."""

    model_config = SettingsConfigDict(
        env_prefix="SANDBOXD_", env_ignore_empty=True, allow_inf_nan=False
    )

    state: Directory = Field(default_factory=default_state)
    state_volume: str | None = None
    """For a daemon in a container, the engine's volume that has the state directory."""
    host: Literal["127.0.0.1", "0.0.0.0"] = "127.0.0.1"
    public_url: str | None = Field(default=None, pattern=r"^https?://[a-z0-9.-]+(:\d+)?$")
    log_format: Literal["text", "json"] = "text"
    port: int = Field(default=8642, ge=0, le=65535)
    policies: Directory | None = None
    templates: Directory | None = None
    preview_url: str | None = Field(default=None, pattern=r"^https?://\*(\.[a-z0-9-]+)+(:\d+)?/?$")
    reconcile_seconds: float = Field(default=10, gt=0)
    """How often the daemon compares its records with the engine, and checks the memory in use."""

    max_resident: int = Field(default=500, ge=1)
    """How many sandboxes may be awake or frozen at once, apart from the pools."""
    memory_budget: ByteSize = Field(default_factory=_most_of_the_memory, gt=0)

    hold_seconds: float = Field(default=60, ge=0, le=600)
    """How long a connection waits for a person to allow or deny its host."""
    upstream_proxy: Annotated[AnyUrl, UrlConstraints(allowed_schemes=["http"])] | None = None
    ca_bundle: FilePath | None = None
    audit_days: float = Field(default=30, gt=0, le=36500)
    audit_entries: int = Field(default=1_000_000, ge=1, le=1 << 30)

    @property
    def policy_directory(self) -> Path:
        return self.policies or self.state / "policies"

    @property
    def template_directory(self) -> Path:
        return self.templates or self.state / "templates"

    def read_templates(self) -> dict[str, Template]:
        if self.templates and not self.templates.is_dir():
            raise SetupError(f"There is no directory of templates at {self.templates}.")
        return read_templates(self.template_directory, self)


def load(**options: object) -> DaemonSettings:
    """Return the daemon's settings. An option that is not None overrides its variable."""
    return read(DaemonSettings, **options)


def read(kind: type[T], **options: object) -> T:
    """Return settings of this class, or raise `SetupError` naming each variable that is wrong.

    An option that is not None overrides its variable.
    """
    try:
        return kind(**{k: v for k, v in options.items() if v is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        causes = (f"SANDBOXD_{str(e['loc'][0]).upper()}: {e['msg']}." for e in error.errors())
        raise SetupError(" ".join(causes)) from None
