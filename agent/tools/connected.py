"""The tools of a connection."""

import asyncio
import base64
import json
from functools import partial
from typing import Any

from pydantic_core import from_json

from sandboxd.errors import Conflict

from .. import images
from ..models import Offer
from ..team import connections, resources
from ..team.specs import Connection
from . import Outcome, Tool, Use


async def _call(connection: str, name: str, use: Use, arguments: str) -> Outcome:
    if not isinstance(given := from_json(arguments or "{}"), dict):
        raise ValueError("The arguments must be a JSON object.")
    thread = use.thread
    kept = await thread.store.transact(
        lambda db: resources.private(db, thread.workspace, "connections", connection)
    )
    spec = Connection(**kept)
    try:
        result = await connections.call(spec, name, given)
    except Conflict as error:
        return Outcome(f"[{error} It is not known whether the call took effect.]", error=True)
    outcome, texts = Outcome("", result.is_error), []
    for block in result.content:
        if block.type != "image":
            texts.append(
                block.text if block.type == "text" else block.model_dump_json(exclude={"data"})
            )
        elif len(outcome.images) == images.MAX_PER_RESULT:
            texts += [images.TOO_MANY] * (images.TOO_MANY not in texts)
        elif image := await asyncio.to_thread(images.prepare, base64.b64decode(block.data)):
            outcome.images.append(image)
    text = "\n".join(texts) or json.dumps(result.structured_content)
    outcome.text = connections.scrub(spec, text)
    return outcome


def tools_of(connection: str, listed: list[dict[str, Any]]) -> dict[str, Tool]:
    made = {}
    for each in listed:
        name = connections.tool_name(connection, each["name"])
        offer = Offer(name, each["description"][:2000], each["schema"])
        made[name] = Tool(
            offer, partial(_call, connection, each["name"]), repeatable=False, mode="ask"
        )
    return made
