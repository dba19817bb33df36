"""`/metrics`, for Prometheus. They cover all workspaces, and name no thread or host."""

import asyncio
from collections import Counter

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import Gauge, generate_latest

from sandboxd.access import tokens as access
from sandboxd.api.route import ADMIN
from sandboxd.api.services import Services
from sandboxd.protocol.records import State

_SANDBOXES = Gauge("sandboxd_sandboxes", "Sandboxes.", ["state"])
_POOL = Gauge("sandboxd_pool", "Started containers that wait for a thread.", ["template"])
_MEMORY = Gauge("sandboxd_resident_memory_bytes", "What resident sandboxes hold.")
_TASKS = Gauge("sandboxd_tasks", "Tasks on the event loop.")
_QUESTIONS = Gauge("sandboxd_questions", "Questions that wait for a person.")


def add_routes(router: APIRouter, services: Services) -> None:
    @router.get("/metrics", response_class=PlainTextResponse, openapi_extra=ADMIN)
    async def read_metrics() -> str:
        access.require_host_admin("read the host's metrics")
        usage = [sandbox.usage(history=0) for sandbox in services.sandboxes.everywhere()]
        counts = Counter(each.state for each in usage)
        for state in (State.AWAKE, State.ASLEEP, State.DEEP_ASLEEP):
            _SANDBOXES.labels(state).set(counts[state])
        for name, pool in services.sandboxes.pools.items():
            _POOL.labels(name).set(len(pool))
        _MEMORY.set(sum(each.memory for each in usage))
        _QUESTIONS.set(len(services.gate.questions.all()))
        _TASKS.set(len(asyncio.all_tasks()))
        return generate_latest().decode()
