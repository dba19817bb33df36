"""The other agents, in their own environment: `python -m benchmarks.eval.peers NAME THREAD`.

The messages come on stdin as JSON, and the last answer goes to stdout. Each agent is as its library
ships it, and runs its code in the thread's sandbox.
"""

import asyncio
import json
import os
import sys
from contextlib import redirect_stdout, suppress

from sandboxd import AsyncClient, Client

MAX_STEPS = 8
_MODEL, _CODE_SECONDS = "local", 60


def smolagents_code_agent(thread, messages):
    from smolagents import AgentError, AgentLogger, CodeAgent, LogLevel, OpenAIModel
    from smolagents.local_python_executor import CodeOutput
    from smolagents.remote_executors import RemotePythonExecutor

    box = Client().sandbox(thread)

    class Executor(RemotePythonExecutor):
        def install_packages(self, _):
            return []  # It asks for numpy and pillow, which the image has.

        def run_code_raise_errors(self, code):
            result = box.run_python(code, timeout=_CODE_SECONDS)
            logs = result.stdout + result.stderr
            if not result.error:
                return CodeOutput(result.text, logs, is_final_answer=False)
            if result.error.name != self.FINAL_ANSWER_EXCEPTION:
                raise AgentError(f"{logs}\n{result.error}", self.logger)
            answer = self._deserialize_final_answer(result.error.message, self.allow_pickle)
            return CodeOutput(answer, logs, is_final_answer=True)

    agent = CodeAgent(
        tools=[],
        model=OpenAIModel(_MODEL, api_base=os.environ["OPENAI_BASE_URL"]),
        executor=Executor([], AgentLogger(LogLevel.OFF)),
        additional_authorized_imports=["*"],
        max_steps=MAX_STEPS,
        use_structured_outputs_internally=True,  # This model gets the default <code> tags wrong.
    )
    return [agent.run(message, reset=False) for message in messages][-1]


def pydantic_ai_coder(thread, messages):
    """The ready-made coding agent of pydantic-ai-harness."""
    from pydantic_ai_harness.coder import Coder

    return asyncio.run(_converse(thread, messages, capabilities=[Coder()]))


def pydantic_ai_agent(thread, messages):
    """A plain `Agent` with two tools, which leaves a small model less to get wrong."""
    box = Client().sandbox(thread)

    def run_command(command: str) -> str:
        """Run a bash command."""
        return box.exec(command, timeout=_CODE_SECONDS).report()

    def run_python(code: str) -> str:
        """Run Python code."""
        result = box.run_python(code, timeout=_CODE_SECONDS)
        return result.report(result.text, str(result.error or ""))

    return asyncio.run(_converse(thread, messages, tools=[run_command, run_python]))


async def _converse(thread, messages, **options):
    from pydantic_ai import Agent, AgentRunError, UsageLimits, capture_run_messages
    from pydantic_ai.workspaces import WorkspaceRef

    from sandboxd.integrations.pydantic_ai import SandboxdWorkspace

    agent, history, answer = Agent(f"openai-chat:{_MODEL}", **options), [], ""
    async with AsyncClient() as client:
        workspace = SandboxdWorkspace(client, WorkspaceRef(provider="sandboxd", id=thread))
        for message in messages:
            answer = ""
            # After an error, the files that it has left are still checked.
            with suppress(AgentRunError), capture_run_messages() as transcript:
                result = await agent.run(
                    message,
                    message_history=history,
                    workspace=workspace,
                    usage_limits=UsageLimits(request_limit=MAX_STEPS),
                )
                history, answer = result.all_messages(), result.output
            print(*(part for each in transcript for part in each.parts), sep="\n")
    return answer


PEERS = {
    "smolagents": smolagents_code_agent,
    "pydantic-ai-coder": pydantic_ai_coder,
    "pydantic-ai": pydantic_ai_agent,
}

if __name__ == "__main__":
    with redirect_stdout(sys.stderr):
        last_answer = PEERS[sys.argv[1]](sys.argv[2], json.load(sys.stdin))
    print(last_answer)
