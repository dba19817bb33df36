"""The agent loop's own time in a step, in a real daemon whose model answers at once."""

import asyncio
import json
import statistics
import sys
import time
from pathlib import Path

from sandboxd import AsyncSandbox
from sandboxd_agent import cli, models

STEPS = 1020


def serve(report):
    """`sandboxd serve`, with a stand-in for the model call and a clock round the command."""
    marks, real_exec = [], AsyncSandbox.exec

    async def timed_exec(*arguments, **options):
        began = time.perf_counter()
        result = await real_exec(*arguments, **options)
        marks[-1][1] = time.perf_counter() - began
        return result

    async def ask(*_, **__):
        if marks:
            marks[-1][0] = time.perf_counter() - marks[-1][0]
        if len(marks) == STEPS:
            times = [(whole - command) * 1000 for whole, command in marks]
            await asyncio.to_thread(Path(report).write_text, json.dumps(times))
            marks.clear()
            raise models.ModelFailed("That was the last step.")
        await asyncio.sleep(0.01)  # No model is quicker, and the checkpoint is taken meanwhile.
        marks.append([time.perf_counter(), 0])
        call = {"type": "call", "id": "c", "name": "run_command", "arguments": '{"command":"true"}'}
        return models.Reply([call])

    AsyncSandbox.exec, models.Models.ask = timed_exec, ask
    cli.main()


def own_times(daemon, report):
    """The medians around steps 10 and 1,000."""
    thread = daemon.client.create_thread(max_steps=2 * STEPS)
    thread.send("Go.")
    assert "last step" in thread.wait().reason
    thread.delete()
    times = json.loads(report.read_text())
    return statistics.median(times[1:20]), statistics.median(times[990:1010])


if __name__ == "__main__":
    serve(sys.argv.pop(1))
