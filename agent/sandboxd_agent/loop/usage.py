"""What a run has used, and its limits on that."""

from dataclasses import replace

from sandboxd_agent.models.records import Reply
from sandboxd_agent.records import Run


class LimitReached(Exception):
    """The run may take no more steps. The message becomes the run's `reason`."""


def charged(run: Run, reply: Reply) -> Run:
    """Return the run with the tokens and the cost of this reply added."""
    return replace(
        run,
        input_tokens=run.input_tokens + reply.input_tokens,
        cached_tokens=run.cached_tokens + reply.cached_tokens,
        output_tokens=run.output_tokens + reply.output_tokens,
        cost=run.cost if reply.cost is None else (run.cost or 0) + reply.cost,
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
