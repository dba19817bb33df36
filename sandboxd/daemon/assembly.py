"""Builds the daemon's parts, and takes them down again."""

import shutil
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from sandboxd.access.tokens import Tokens
from sandboxd.api.services import Services
from sandboxd.backup.sending import BackupSender
from sandboxd.config import shipped
from sandboxd.config.settings import DaemonSettings
from sandboxd.config.templates import Template
from sandboxd.egress.approvals.grants import Grants
from sandboxd.egress.approvals.permissions import Permissions
from sandboxd.egress.approvals.policies import DEFAULT, Policies
from sandboxd.egress.approvals.questions import Questions
from sandboxd.egress.audit import Audit
from sandboxd.egress.proxy import server as proxy
from sandboxd.egress.proxy.dialler import Dialler
from sandboxd.egress.proxy.gate import Gate
from sandboxd.egress.proxy.upstream import Upstream
from sandboxd.errors import SetupError
from sandboxd.runtime.docker.containers import Engine
from sandboxd.runtime.docker.mounts import Mounts
from sandboxd.sandboxes.calls.ports import PreviewLinks
from sandboxd.sandboxes.checkpoints.history import HOLDER
from sandboxd.sandboxes.checkpoints.keeper import Checkpoints
from sandboxd.sandboxes.lifecycle.manager import Sandboxes
from sandboxd.sandboxes.lifecycle.residency import Residency
from sandboxd.sandboxes.lifecycle.sandbox import Sandbox, Site
from sandboxd.storage import tables
from sandboxd.storage.content import format_1
from sandboxd.storage.content.collector import ContentHolder
from sandboxd.storage.content.store import DIRECTORY, ContentStore
from sandboxd.storage.database import DATABASE, Database
from sandboxd.tasks import Tasks

from . import identity, state


def _policies(settings: DaemonSettings) -> Policies:
    directory = settings.policy_directory
    if not settings.policies and not directory.exists():
        directory.mkdir()
        shutil.copyfile(shipped.POLICIES / f"{DEFAULT}.toml", directory / f"{DEFAULT}.toml")
    return Policies(directory)


def _ca_bundle(settings: DaemonSettings) -> bytes:
    """The certificates alone: a private key beside them must not reach a sandbox."""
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
) -> AsyncIterator[Services]:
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
        previews = PreviewLinks(database)
        for part in (tokens, grants, questions, audit, previews):
            await part.load()
        stack.push_async_callback(audit.flush)

        upstream = Upstream.parse(str(settings.upstream_proxy)) if settings.upstream_proxy else None
        gate = Gate(
            Permissions(policies, grants, audit),
            questions,
            audit,
            Dialler(port, upstream),
            settings.hold_seconds,
            lambda id: sandboxes.by_id(id),
        )
        checkpoints = Checkpoints(database, content)
        columns = [tables.entries.c.digest, tables.project_entries.c.digest]
        holder = ContentHolder(HOLDER, database, columns, tables.content_epochs)
        await content.collector.add_holder(holder)

        def forget(sandbox: Sandbox) -> None:
            gate.forget(sandbox)
            checkpoints.forget(sandbox)

        engines_path = identity.place_of(settings, engine, volume_root)
        who = await identity.establish(database, engine, engines_path)
        site = Site(
            who.runtime(engine),
            Mounts(settings.state, _ca_bundle(settings), engines_path),
            database,
            Residency(settings.max_resident, settings.memory_budget),
            serve_tunnel=partial(proxy.serve, gate),
            restore=checkpoints.fill,
            load_grants=grants.load,
            on_deleted=forget,
        )
        sandboxes: Sandboxes = Sandboxes(site, templates, who.origin, gate.permissions.how_looser)
        await sandboxes.start(settings.reconcile_seconds)
        stack.push_async_callback(sandboxes.close)
        gate.permissions.changed()  # The files may have changed since the last daemon.

        chores = Tasks()
        stack.push_async_callback(chores.cancel)
        chores.start("watch the policies", policies.watch())
        chores.start("write the audit log", audit.keep_written())
        chores.start("prune the audit log", audit.keep_pruned())
        chores.start("collect unused content", content.collector.keep_running())
        preview_url = settings.preview_url or f"http://*.localhost:{port}/"
        backup = BackupSender(settings, database, content, who.id)
        yield Services(sandboxes, gate, tokens, checkpoints, backup, previews, preview_url)
