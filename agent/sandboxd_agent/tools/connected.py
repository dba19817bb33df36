"""Makes tools of those that a connection (an MCP server) offers."""

from __future__ import annotations

import base64
import json
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from sandboxd.errors import Conflict
from sandboxd.toolkit.report import prepared
from sandboxd_agent.models.records import ToolOffer
from sandboxd_agent.workspace import connections, resources
from sandboxd_agent.workspace.specs import Connection

from . import Outcome, Tool, ToolUse, schemas

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock

_LONGEST_DESCRIPTION = 2000


def tool_of(name: str, connection: str, listed: dict[str, Any], mode: str) -> Tool:
    """Make the tool that the model calls `name`. `listed` is the server's description of it."""
    description = listed["description"][:_LONGEST_DESCRIPTION] or listed["name"]
    offer = ToolOffer(name, description, schemas.portable(listed["schema"]))
    return Tool(offer, partial(_call, connection, listed["name"]), repeatable=False, mode=mode)


async def _call(connection: str, name: str, use: ToolUse, arguments: str) -> Outcome:
    """Call the tool that the connection's server calls `name`. The outcome hides credentials."""
    if not isinstance(given := from_json(arguments or "{}"), dict):
        raise ValueError("The arguments must be a JSON object.")
    database, workspace = use.thread.database, use.thread.workspace
    saved = await database.transact(resources.private, workspace, "connections", connection)
    spec = Connection(**saved)
    try:
        result = await connections.call(spec, name, given)
    except connections.CallNotMade as error:
        return Outcome(f"[{error} The call was not made.]", error=True)
    except Conflict as error:
        return Outcome(f"[{error} It is not known whether the call took effect.]", error=True)
    outcome = await _outcome_of(result)
    outcome.text = connections.scrub(spec, outcome.text)
    return outcome


async def _outcome_of(result: CallToolResult) -> Outcome:
    """Turn a server's result into text and images that the model can take."""
    texts, pictures = list[str](), list[str]()
    for block in result.content:
        if picture := _image_in(block):
            pictures.append(picture)
        else:
            texts.append(_in_words(block))
    structured = result.structured_content
    if structured is not None and not _is_in_texts(structured, texts):
        texts.append(json.dumps(structured, ensure_ascii=False))
    images, notes = await prepared(pictures)
    nothing = "[The tool returned what follows.]" if images else "[No output.]"
    return Outcome("\n".join([*texts, *notes]) or nothing, result.is_error, images)


def _image_in(block: ContentBlock) -> str | None:
    """Return the image, in base64, if the block is one or holds one."""
    if block.type == "image":
        return block.data
    if block.type == "resource" and (block.resource.mime_type or "").startswith("image/"):
        return getattr(block.resource, "blob", None)
    return None


def _in_words(block: ContentBlock) -> str:
    """Return the block's text, or a notice if the model cannot be given its content."""
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return block.model_dump_json(exclude_none=True)
    if block.type != "resource":
        return f"[The tool returned {block.mime_type}, which you cannot be given.]"
    resource = block.resource
    if hasattr(resource, "text"):
        return f"[{resource.uri}]\n{resource.text}"
    with suppress(ValueError):
        return f"[{resource.uri}]\n{base64.b64decode(resource.blob).decode()}"
    kind = resource.mime_type or "binary data"
    return f"[The tool returned {resource.uri}, which is {kind} and cannot be given to you.]"


def _is_in_texts(structured: Any, texts: list[str]) -> bool:
    """Return whether the texts repeat the structured content, as MCP advises servers to do."""
    values: list[Any] = []
    for text in texts:
        try:
            values.append(from_json(text))
        except ValueError:
            values.append(text)
    if isinstance(structured, dict) and list(structured) == ["result"]:  # A wrapped value or list.
        structured = structured["result"]
    return structured in values or structured in texts or structured in (values, texts)
