"""`sandboxd doctor`: examines the host, and ends by trying a real sandbox."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import uvloop

from sandboxd.config.settings import DaemonSettings
from sandboxd.config.templates import DEFAULT, Template
from sandboxd.egress.approvals.policies import PolicySet
from sandboxd.errors import SandboxdError
from sandboxd.host import engine, image
from sandboxd.protocol import discovery
from sandboxd.runtime.docker.engine import Engine
from sandboxd.sandboxes.calls import commands

from . import assembly

_OLDEST_ENGINE = (20, 10)
_LOW_DISK = 5 << 30
_LIMITS = {"MemoryLimit": "memory", "CpuCfsQuota": "CPU", "PidsLimit": "processes"}


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "problem"]
    subject: str
    detail: str


def examine(settings: DaemonSettings) -> Iterator[Finding]:
    """Yield what each check finds. The checks stop at a problem that makes the rest pointless."""
    yield _state(settings.state)
    yield _policies(settings)
    try:
        docker = engine.connect()
        yield from _engine(docker.info())
    except SandboxdError as error:
        yield Finding("problem", "engine", str(error))
        return
    try:
        templates = settings.read_templates()
    except (SandboxdError, OSError) as error:
        yield Finding("problem", "templates", str(error))
        return
    for template in templates.values():
        yield from _template(settings, docker, template)


def _template(settings: DaemonSettings, docker: Engine, template: Template) -> Iterator[Finding]:
    name = template.image or image.name_for(image.RECIPE)
    if not docker.has_image(name):
        remedy = "Build or pull it." if template.image else "`sandboxd setup` builds it."
        yield Finding("problem", "image", f"The engine has no image {name}. {remedy}")
        return
    yield Finding("ok", "image", f"{name}, for the template {template.name}")
    trial = {"name": DEFAULT, "image": name, "pool_size": 0, "policy": DEFAULT}
    try:
        yield from uvloop.run(_try_sandbox(settings, docker, template.model_copy(update=trial)))
    except SandboxdError as error:
        yield Finding("problem", "sandbox", str(error))


def _nearest(path: Path) -> Path:
    """Return the path if it exists, or else its nearest parent that does."""
    return next(place for place in (path, *path.parents) if os.path.exists(place))


def _state(state: Path) -> Finding:
    existing = _nearest(state)
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        return Finding("problem", "state", f"{existing} is no directory that you can write to.")
    serving = "a daemon is serving it" if discovery.is_served(state) else "no daemon is serving it"
    return Finding("ok", "state", f"{state}; {serving}")


def _policies(settings: DaemonSettings) -> Finding:
    try:
        if settings.policies or settings.policy_directory.exists():
            PolicySet(settings.policy_directory).require_good()
    except (SandboxdError, OSError) as error:
        return Finding("problem", "policies", str(error))
    return Finding("ok", "policies", "they can be read")


def _engine(info: dict[str, Any]) -> Iterator[Finding]:
    version = info["ServerVersion"]
    numbers = tuple(int(part) for part in version.split(".")[:2] if part.isdigit())
    if numbers < _OLDEST_ENGINE:
        yield Finding("problem", "engine", f"Docker {version} is too old: 20.10 is the oldest.")
    else:
        yield Finding("ok", "engine", f"Docker {version}, cgroup v{info.get('CgroupVersion')}")
    if missing := [name for key, name in _LIMITS.items() if not info.get(key)]:
        detail = f"The engine cannot limit {' or '.join(missing)}. Enable those cgroup controllers."
        yield Finding("problem", "limits", detail)
    if not any("seccomp" in option for option in info.get("SecurityOptions") or []):
        yield Finding("warning", "seccomp", "The engine does not filter system calls.")
    root = info["DockerRootDir"]
    if (free := shutil.disk_usage(_nearest(Path(root))).free) < _LOW_DISK:
        yield Finding("warning", "disk", f"Only {free >> 20} MiB are free under {root}.")


async def _try_sandbox(
    settings: DaemonSettings, docker: Engine, template: Template
) -> list[Finding]:
    """Run a command in a sandbox, with a temporary state so a running daemon is left alone."""
    inside = settings.state if settings.state_volume else None  # The engine must see it too.
    with tempfile.TemporaryDirectory(prefix="sandboxd-doctor-", dir=inside) as scratch:
        trial = settings.model_copy(update={"state": Path(scratch), "policies": None})
        templates, root = {DEFAULT: template}, settings.state
        async with assembly.running(trial, docker, templates, port=0, volume_root=root) as daemon:
            caller = daemon.tokens.first
            sandbox = await daemon.sandboxes.open(caller, "doctor")
            try:
                result = await commands.run(sandbox, "", commands.Exec(command="true", timeout=30))
            finally:
                await daemon.sandboxes.delete(caller, "doctor")
    if result.exit_code:
        return [Finding("problem", "sandbox", f"A command failed: {result.stderr.strip()}")]
    works = Finding("ok", "sandbox", "one was started, ran a command and was removed")
    if problem := sandbox.link.hello.redirect_problem:
        detail = f"Only clients that read the proxy variables can get out: {problem[:200]}."
        return [works, Finding("warning", "egress", detail)]
    return [works, Finding("ok", "egress", "clients that ignore the proxy variables work too")]
