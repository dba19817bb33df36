"""`python -m benchmarks.eval [AGENT...]`. Each job's transcript is kept in .eval/logs."""

import json
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.harness.daemon import Daemon
from tests.harness.origin import Web, serving

from ..figures import print_head, print_row
from .jobs import JOBS, PAGES, SOURCES
from .model import HOME, PYTHON, serving_model
from .peers import MAX_STEPS, PEERS

_SITE = "harbour.test"
_POLICY = f'[hosts]\n"{_SITE}" = "127.0.0.1"'
_JOB_SECONDS = 300


@contextmanager
def a_person(box):
    """Allows the job's site when asked, and nothing else."""
    done = threading.Event()

    def attend():
        while not done.wait(0.2):
            for question in box.network.pending():
                box.network.answer(question.id, question.host == _SITE)

    (person := threading.Thread(target=attend)).start()
    try:
        yield
    finally:
        done.set()
        person.join()


def _ended(thread):
    while (run := thread.wait()).status == "waiting":
        for request in thread.requests():
            if request.kind == "question":
                thread.answer(request, text="Do as you think best.")
        time.sleep(0.2)
    return run


def ours(daemon, job, log):
    """The sandbox, the last answer, and how the last run ended."""
    thread = daemon.client.create_thread(max_steps=MAX_STEPS)
    box = daemon.client.sandbox(thread.id)
    box.wake()
    for name, content in job.sources.items():
        thread.add_source(name, content)
    with a_person(box):
        for number, message in enumerate(job.messages, 1):
            if job.compact and number == len(job.messages):
                thread.compact()
            thread.send(message)
            if job.steer and number == 1:
                next(event for event in thread.events() if event.type in ("reply", "refused"))
                thread.send(job.steer)
            run = _ended(thread)
    log.write_text(thread.markdown())
    answers = [event.data["text"] for event in thread.transcript() if event.type == "reply"]
    return box, answers[-1] if run.status == "finished" else "", run.reason or run.status


def theirs(name, daemon, job, log):
    """A peer gets a steer as one more message, and keeps its whole context."""
    box = daemon.client.sandbox(f"{name}-{job.name.replace(' ', '-')}")
    box.files.mkdir(SOURCES)
    for source, content in job.sources.items():
        box.files.write(f"{SOURCES}/{source}", content)
    messages = job.messages + ([job.steer] if job.steer else [])
    if job.sources:
        messages[0] += f"\n\n[Attached: {'; '.join(f'{SOURCES}/{each}' for each in job.sources)}]"
    env = daemon.env | {"SANDBOXD_URL": daemon.url, "SANDBOXD_TOKEN": daemon.token}
    command = [PYTHON, "-m", "benchmarks.eval.peers", name, box.thread]
    with a_person(box), log.open("w") as errors, suppress(subprocess.TimeoutExpired):
        options = {"stdout": subprocess.PIPE, "stderr": errors, "timeout": _JOB_SECONDS}
        done = subprocess.run(command, input=json.dumps(messages), text=True, env=env, **options)
        print(done.stdout, file=errors)
        return box, done.stdout, "crashed" if done.returncode else "ended"
    return box, "", "timed out"


def main(agents, jobs, url):
    env = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none", "PYDANTIC_AI_NO_BANNER": "1"}
    solved, seconds, endings = {}, Counter(), {agent: Counter() for agent in agents}
    with (
        TemporaryDirectory() as home,
        serving(Web) as site,
        Daemon(Path(home), _POLICY, env=env, model="openai-chat:local", pool_size=0) as daemon,
    ):
        site.files = PAGES
        for agent in agents:  # One after the other, so that the server's cache serves each.
            (logs := HOME / "logs" / agent).mkdir(parents=True, exist_ok=True)
            for job in jobs:
                texts = [text.replace("{site}", f"{_SITE}:{site.port}") for text in job.messages]
                given, began = (daemon, replace(job, messages=texts), logs / job.name), time.time()
                box, answer, ending = theirs(agent, *given) if agent in PEERS else ours(*given)
                seconds[agent] += time.time() - began
                solved[agent, job.name] = job.check(box, answer)
                endings[agent][ending] += 1
                # So that no job can find an earlier one's conversation.
                (box if agent in PEERS else daemon.client.thread(box.thread)).delete()
                print(agent, job.name, solved[agent, job.name], ending, sep=" | ", file=sys.stderr)
    print_head("Job", *agents)
    for job in jobs:
        print_row(job.name, *("yes" if solved[agent, job.name] else "no" for agent in agents))
    print_row("Solved", *(str(sum(solved[agent, job.name] for job in jobs)) for agent in agents))
    print_row("Seconds", *(f"{seconds[agent]:.0f}" for agent in agents))
    for agent in agents:
        print(f"\nHow {agent}'s jobs ended: {dict(endings[agent])}")


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - {"sandboxd", *PEERS}:
        sys.exit(f"No agent is called {unknown.pop()}. There are sandboxd, {', '.join(PEERS)}.")
    with serving_model() as api:
        main(sys.argv[1:] or ["sandboxd", *PEERS], JOBS, api)
