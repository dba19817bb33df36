"""What routes have to work with."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Path, Query
from pydantic import AfterValidator

from sandboxd.access.tokens import Tokens
from sandboxd.backup.sending import BackupSender
from sandboxd.egress.proxy.gate import Gate
from sandboxd.protocol.records import ID_PATTERN, check_id
from sandboxd.sandboxes.calls.ports import PreviewLinks
from sandboxd.sandboxes.checkpoints.keeper import Checkpoints
from sandboxd.sandboxes.lifecycle.manager import Sandboxes

SANDBOX = "/v1/sandboxes/{thread}"
MAX_OFFSET = 1 << 62

Thread = Annotated[str, Path(), AfterValidator(check_id)]
ThreadFilter = Annotated[
    str | None, Query(pattern=f"^{ID_PATTERN}$", description="Only this thread.")
]


@dataclass(frozen=True)
class Services:
    sandboxes: Sandboxes
    gate: Gate
    tokens: Tokens
    checkpoints: Checkpoints
    backup: BackupSender
    previews: PreviewLinks
    preview_url: str
    """With `*` where a link's secret goes."""
