"""The kinds of input that several services take, with the bounds that an API must check."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from sandboxd.errors import Invalid
from sandboxd.protocol.records import ID_PATTERN, check_id

MAX_NUMBER = 1 << 62

Thread = Annotated[str, AfterValidator(check_id)]
"""A thread's id, which is also the name of its sandbox."""
ThreadFilter = Annotated[
    str | None, Field(pattern=f"^{ID_PATTERN}$", description="Only this sandbox.")
]
TemplateName = Annotated[str | None, Field(max_length=128)]
Offset = Annotated[int, Field(ge=0, lt=MAX_NUMBER)]
PageSize = Annotated[int, Field(ge=1, le=1000)]
Host = Annotated[str, Field(max_length=1000, examples=["example.com"])]
Seconds = Annotated[
    float | None, Field(gt=0, le=366 * 86400, description="How long it lasts; else until revoked.")
]


class Document(BaseModel):
    # The base of a request's JSON body. A member that it does not know is an error.
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def invalid(causes: Sequence[Any]) -> Invalid:
    """Make an error of what pydantic has found wrong, with one sentence for each finding."""
    sentences = []
    # A union reports each of its members. Those of another type than the input are no help.
    telling = [c for c in causes if not c["type"].endswith("_type") or len(causes) == 1]
    for cause in (telling or causes)[:5]:
        where = ".".join(str(part)[:60] for part in cause["loc"] if "[" not in str(part))
        message = cause["msg"].removeprefix("Value error, ").removesuffix(".")
        if cause["type"] == "json_invalid":
            where, message = "body", f"not JSON ({cause['ctx']['error']} at {cause['loc'][-1]})"
        elif isinstance(cause.get("input"), bytes):
            message = "send JSON, with Content-Type: application/json"
        sentences.append(f"{where}: {message}.".encode(errors="replace").decode())
    return Invalid(" ".join(sentences))
