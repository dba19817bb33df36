"""Builds the daemon's parts, and takes them down again."""

import shutil
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sandboxd.access.tokens import Tokens
from sandboxd.backup.sending import BackupSender
from sandboxd.config import shipped
from sandboxd.config.settings import DaemonSettings
from sandboxd.config.templates import Template
from sandboxd.egress.approvals.grants import Grants
from sandboxd.egress.approvals.permissions import Permissions
from sandboxd.egress.approvals.policies import DEFAULT, Policies
from sandboxd.egress.approvals.questions import Questions
from sandboxd.egress.audit import Audit
from sandboxd.egress.proxy.dialler import Dialler
from sandboxd.egress.proxy.gate import Gate
from sandboxd.egress.proxy.server import serve_connection
from sandboxd.egress.proxy.upstream import UpstreamProxy
from sandboxd.errors import SetupError
from sandboxd.runtime.docker.engine import Engine
from sandboxd.runtime.docker.mounts import Mounts
from sandboxd.runtime.docker.runtime import DockerRuntime
from sandboxd.sandboxes.calls.ports import PreviewLinks
from sandboxd.sandboxes.checkpoints.history import HOLDER
from sandboxd.sandboxes.checkpoints.keeper import Checkpoints
from sandboxd.sandboxes.lifecycle.directory import Directory
from sandboxd.sandboxes.lifecycle.manager import Sandboxes
from sandboxd.sandboxes.lifecycle.remaking import Remaking
from sandboxd.sandboxes.lifecycle.residency import Residency
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox, SandboxContext
from sandboxd.services import Services
from sandboxd.storage import tables
from sandboxd.storage.content import format_1
from sandboxd.storage.content.collector import ContentHolder
from sandboxd.storage.content.store import DIRECTORY, ContentStore
from sandboxd.storage.database import DATABASE, Database
from sandboxd.tasks import Tasks, repeat

from . import identity, state


@dataclass(frozen=True)
class Daemon:
    """The parts of a running daemon that its web server and `sandboxd doctor` need."""

    id: str
    services: Services
    tokens: Tokens
    sandboxes: Sandboxes
    content: ContentStore


def _policies(settings: DaemonSettings) -> Policies:
    directory = settings.policy_directory
    if not settings.policies and not directory.exists():
        directory.mkdir()
        shutil.copyfile(shipped.POLICIES / f"{DEFAULT}.toml", directory / f"{DEFAULT}.toml")
    return Policies(directory)


def _ca_bundle(settings: DaemonSettings) -> bytes:
    """Return only the bundle's certificates: a private key in it must not reach a sandbox."""
    if not settings.ca_bundle:
        return b""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with suppress(ssl.SSLError):
        context.load_verify_locations(settings.ca_bundle)
    if not (found := context.get_ca_certs(binary_form=True)):
        raise SetupError(f"{settings.ca_bundle} holds no CA certificate in PEM form.")
    return "".join(map(ssl.DER_cert_to_PEM_cert, found)).encode()


@asynccontextmanager
async def running(
    settings: DaemonSettings,
    engine: Engine,
    templates: dict[str, Template],
    port: int,
    volume_root: Path | None = None,
) -> AsyncIterator[Daemon]:
    """Run all of the daemon but its web server, within the block.

    `volume_root` is where the state's volume is mounted, if the state lies deeper inside it.
    """
    async with AsyncExitStack() as stack:
        database = Database(settings.state / DATABASE, takes_urgent=True)
        stack.callback(database.close)
        content = ContentStore(settings.state / DIRECTORY)
        stack.callback(content.close)
        await format_1.move_files(content, HOLDER, settings.state / "blobs")
        await format_1.move_rows(content, HOLDER, database)
        tokens = Tokens(database, state.admin_token(settings.state))
        policies, grants, questions = _policies(settings), Grants(database), Questions(database)
        audit = Audit(database, settings.audit_days, settings.audit_entries)
        for template in templates.values():
            policies.get(template.policy)
        previews = PreviewLinks(database, settings.preview_url or f"http://*.localhost:{port}/")
        for part in (tokens, grants, questions, audit, previews):
            await part.load()
        stack.push_async_callback(audit.flush)

        upstream = UpstreamProxy.parse(settings.upstream_proxy) if settings.upstream_proxy else None
        permissions, directory = Permissions(policies, grants), Directory()
        dialler, hold_seconds = Dialler(port, upstream), settings.hold_seconds
        gate = Gate(permissions, questions, audit, dialler, hold_seconds, directory.by_id.get)
        checkpoints = Checkpoints(database, content)
        columns = [tables.entries.c.digest, tables.project_entries.c.digest]
        holder = ContentHolder(HOLDER, database, columns, tables.content_epochs)
        await content.collector.add_holder(holder)

        def forget(sandbox: Sandbox) -> None:
            gate.forget(sandbox)
            checkpoints.forget(sandbox)

        state_for_engine = identity.place_of(settings, engine, volume_root)
        who = await identity.establish(database, engine, state_for_engine)
        mounts = Mounts(settings.state, _ca_bundle(settings), state_for_engine)
        residency = Residency(directory, settings.max_resident, settings.memory_budget)
        context = SandboxContext(
            DockerRuntime(engine, who.id, who.first_id, mounts),
            database,
            make_room=residency.make_room,
            serve_tunnel=partial(serve_connection, gate),
            restore_files=checkpoints.fill,
        )
        remaking = Remaking(templates, permissions.how_looser, grants.load)
        sandboxes = Sandboxes(context, directory, remaking, who.first_id, on_deleted=forget)
        await sandboxes.load()
        stack.push_async_callback(sandboxes.close)
        stack.push_async_callback(residency.close)
        gate.review()  # The policy files may have changed since the last daemon.

        chores = Tasks()
        stack.push_async_callback(chores.cancel)
        for name, work in (("reconcile", sandboxes.reconcile), ("evict", residency.evict_overdue)):
            chores.start(name, repeat(name, work, settings.reconcile_seconds))
        chores.start("watch the policies", policies.watch(gate.review))
        chores.start("write the audit log", audit.keep_written())
        chores.start("prune the audit log", audit.keep_pruned())
        chores.start("collect unused content", content.collector.keep_running())
        backup = BackupSender(settings, database, content, who.id)
        services = Services(sandboxes, checkpoints, gate, previews, tokens, backup)
        yield Daemon(who.id, services, tokens, sandboxes, content)
