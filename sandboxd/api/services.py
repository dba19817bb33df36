"""What routes have to work with."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Path, Query
from pydantic import AfterValidator

from ..access import Tokens
from ..backup.source import Source
from ..checkpoints.service import Checkpoints
from ..egress.gate import Gate
from ..records import ID_PATTERN, check_id
from ..sandboxes.manager import Sandboxes
from ..sandboxes.ports import PreviewLinks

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
    backup: Source
    previews: PreviewLinks
    preview_url: str
    """With `*` where a link's secret goes."""
