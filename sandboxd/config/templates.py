"""Reads the templates, which say what a sandbox is made from.

The template `default` starts from the daemon's settings, and every other starts from `default`.
"""

import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ByteSize, ConfigDict, Field, StringConstraints, ValidationError

from sandboxd.errors import SetupError, suggestion

from .files import toml_files

DEFAULT = "default"

NonEmpty = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")]


class TemplateOptions(BaseModel):
    """What can be set both in a template and in the daemon's settings."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)

    image: NonEmpty | None = None
    runtime: NonEmpty | None = None
    memory: ByteSize = Field(default=ByteSize(2 << 30), ge=64 << 20)
    cpus: float = Field(default=2, ge=0.1)
    processes: int = Field(default=1024, ge=128)
    disk: ByteSize = Field(default=ByteSize(10 << 30), ge=16 << 20, lt=1 << 60)
    history: ByteSize | None = Field(default=None, ge=1 << 20, lt=1 << 60)
    """How many bytes a sandbox's checkpoints may store. None means as much as `disk`."""
    allow_root: bool = False

    pool_size: int = Field(default=3, ge=0, le=100)
    idle_seconds: float = Field(default=300, gt=0)
    busy_seconds: float = Field(default=4 * 3600, ge=0)
    """For how long after its last use a sandbox can stay awake because of background work."""
    deep_sleep_seconds: float | None = Field(default=None, gt=0)


class Template(TemplateOptions):
    """What a sandbox is made from: its image, limits, policy and environment."""

    name: str = DEFAULT
    project: str | None = None
    """The id of the project whose files a sandbox has at /project. No file can set this."""
    policy: Annotated[NonEmpty, StringConstraints(to_lower=True)] = DEFAULT
    env: dict[VariableName, str] = Field(default_factory=dict)

    @property
    def history_limit(self) -> int:
        return self.history or self.disk


def _read(path: Path, base: dict[str, Any]) -> Template:
    """Read one template's file. `base` has the values for the keys that it leaves out."""
    try:
        table = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise SetupError(f"{path}: {error}.") from None
    values = {key.strip().lower(): value for key, value in table.items()}
    keys = Template.model_fields.keys() - {"name", "project"}
    if len(values) < len(table):
        raise SetupError(f"{path}: A key is there twice, in different letter case.")
    if unknown := sorted(values.keys() - keys):
        raise SetupError(f"{path}: Unknown key {unknown[0]!r}. {suggestion(unknown[0], keys)}")
    try:
        template = Template.model_validate(base | values | {"name": path.stem.lower()})
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors())
        raise SetupError(f"{path}: {' '.join(causes)}") from None
    if late := sorted(template.env.keys() & keys):
        raise SetupError(f"{path}: {late[0]} belongs above [env]. Below it, a key is a variable.")
    return template.model_copy(update={"env": base.get("env", {}) | template.env})


def read_templates(directory: Path, settings: TemplateOptions) -> dict[str, Template]:
    """Return the templates in the directory by name. There is always one named `default`."""
    try:
        files = toml_files(directory)
    except OSError as error:
        raise SetupError(f"Cannot read the templates in {directory}: {error.strerror}.") from None
    paths: dict[str, Path] = {}
    for path in files:
        if paths.setdefault(path.stem.lower(), path) != path:
            raise SetupError(f"{path} and another template differ only in letter case.")
    base = settings.model_dump(include=set(TemplateOptions.model_fields))
    default = _read(paths.pop(DEFAULT), base) if DEFAULT in paths else Template(**base)
    base = default.model_dump() | {"pool_size": 0}
    return {DEFAULT: default} | {name: _read(path, base) for name, path in paths.items()}
