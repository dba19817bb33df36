"""What a run has used, and its limits on that."""

from dataclasses import replace

from sandboxd_agent.models.records import Reply
from sandboxd_agent.records import Run


class LimitReached(Exception):
    """The run may take no more steps. The message becomes the run's `reason`."""


def charged(run: Run, *replies: Reply) -> Run:
    """Return the run with the tokens and the cost of these replies added."""
    costs = [cost for cost in (run.cost, *(reply.cost for reply in replies)) if cost is not None]
    return replace(
        run,
        input_tokens=run.input_tokens + sum(reply.input_tokens for reply in replies),
        cached_tokens=run.cached_tokens + sum(reply.cached_tokens for reply in replies),
        output_tokens=run.output_tokens + sum(reply.output_tokens for reply in replies),
        cost=sum(costs) if costs else None,
    )


def check_limits(run: Run) -> None:
    """Raise `LimitReached` unless the run may take another step."""
    if run.max_steps and run.steps >= run.max_steps:
        raise LimitReached(f"It reached its limit of {run.max_steps:,} steps (max_steps).")
    if run.max_cost and run.cost is None and run.steps:
        raise LimitReached(
            f"The price of {run.model} is not known, so max_cost cannot be kept. Use max_steps."
        )
    if run.max_cost and (run.cost or 0) >= run.max_cost:
        raise LimitReached(f"It reached its limit on cost, ${run.max_cost:g} (max_cost).")
