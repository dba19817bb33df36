"""Builds the daemon's parts, and takes them down again."""

import shutil
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from ..access import Tokens
from ..api.services import Services
from ..backup.source import Source
from ..checkpoints.history import HOLDER
from ..checkpoints.service import Checkpoints
from ..content import format_1
from ..content.store import DIRECTORY, Content
from ..egress import proxy
from ..egress.audit import Audit
from ..egress.dialler import Dialler
from ..egress.gate import Gate
from ..egress.grants import Grants
from ..egress.permissions import Permissions
from ..egress.policies import DEFAULT, SHIPPED, Policies
from ..egress.questions import Questions
from ..egress.upstream import Upstream
from ..errors import SetupError
from ..runtime.docker import Engine
from ..sandboxes.manager import Sandboxes
from ..sandboxes.mounts import Mounts
from ..sandboxes.ports import PreviewLinks
from ..sandboxes.residency import Residency
from ..sandboxes.sandbox import Sandbox, Site
from ..settings import Settings
from ..store import DATABASE, Store, tables
from ..tasks import Tasks
from ..templates import Template
from . import identity, state


def _policies(settings: Settings) -> Policies:
    directory = settings.policy_directory
    if not settings.policies and not directory.exists():
        directory.mkdir()
        shutil.copyfile(SHIPPED / f"{DEFAULT}.toml", directory / f"{DEFAULT}.toml")
    return Policies(directory)


def _ca_bundle(settings: Settings) -> bytes:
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
    settings: Settings,
    engine: Engine,
    templates: dict[str, Template],
    port: int,
    volume_root: Path | None = None,
) -> AsyncIterator[Services]:
    async with AsyncExitStack() as stack:
        store = Store(settings.state / DATABASE, takes_urgent=True)
        stack.callback(store.close)
        content = Content(settings.state / DIRECTORY)
        stack.callback(content.close)
        await format_1.move_files(content, HOLDER, settings.state / "blobs")
        await format_1.move_rows(content, HOLDER, store)
        tokens = Tokens(store, state.admin_token(settings.state))
        policies, grants, questions = _policies(settings), Grants(store), Questions(store)
        audit = Audit(store, settings.audit_days, settings.audit_entries)
        for template in templates.values():
            policies.get(template.policy)
        previews = PreviewLinks(store)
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
        checkpoints = Checkpoints(store, content)
        await content.collector.add_holder(HOLDER, checkpoints.needs, store, tables.content_epochs)

        def forget(sandbox: Sandbox) -> None:
            gate.forget(sandbox)
            checkpoints.forget(sandbox)

        engines_path = identity.place_of(settings, engine, volume_root)
        who = await identity.establish(store, engine, engines_path)
        site = Site(
            who.runtime(engine),
            Mounts(settings.state, _ca_bundle(settings), engines_path),
            store,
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
        backup = Source(settings, store, content, who.id)
        yield Services(sandboxes, gate, tokens, checkpoints, backup, previews, preview_url)
