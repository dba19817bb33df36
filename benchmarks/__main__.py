"""`python -m benchmarks [ROW...]`. Contenders take turns, so they share the machine's moods."""

import json
import subprocess
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from statistics import median

from sandboxd.host import engine, image
from tests.harness.containers import derived_image

from . import chart
from .figures import figure, p99, print_head, print_row
from .rows import CHARTED, ROWS

HERE = Path(__file__).parent
PEERS_PYTHON = HERE.parent / ".venv-peers/bin/python"
NAMES = {"docker_sdk": "Docker SDK", "swe_rex": "SWE-ReX", "squid": "Squid"}
NAMES |= {"llm_sandbox": "llm-sandbox", "docker_cli": "`docker exec`", "no_proxy": "no proxy"}
NAMES |= {"sandboxd.bash": "our `true` in bash", "sandboxd.early_step": "our step 10"}


def start(name, setting):
    python = sys.executable if name == "sandboxd" else PEERS_PYTHON
    command = [python, "-m", "benchmarks.worker", name, json.dumps(setting)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def sample(worker, row):
    print(row.name, row.batch, file=worker.stdin, flush=True)
    return json.loads(worker.stdout.readline() or sys.exit(f"A contender failed at {row.name}."))


def measure(row, worker):
    turns = {}
    for name in ("sandboxd", *row.targets):
        contender, _, other_row = name.partition(".")
        turns[name] = worker(contender), next(r for r in ROWS if r.name == (other_row or row.name))
    samples = {name: [] for name in turns}
    for turn in turns.values() if row.rounds > 1 else []:
        sample(*turn)  # To warm up.
    for _ in range(row.rounds):
        for name, turn in turns.items():
            samples[name] += sample(*turn)
    return samples


def report(row, samples):
    """Prints the row, and returns its bar for the chart."""

    def summary(name):
        return f"{figure(median(samples[name]))} ({figure(p99(samples[name]))}) {row.unit}"

    ratios = {name: median(samples[name]) / median(samples["sandboxd"]) for name in row.targets}
    missed = {name for name, target in row.targets.items() if target and ratios[name] < target}
    peers = [
        f"{NAMES.get(name, name)} {summary(name)}: {ratios[name]:.2f}x"
        + f" of {target}x" * bool(target)
        + " **missed**" * (name in missed)
        for name, target in row.targets.items()
    ]
    print_row(row.title, summary("sandboxd"), "<br>".join(peers))
    best = min(ratios.keys() - {"no_proxy"}, key=ratios.get)
    return f"{row.title.replace('`', '')} ({NAMES.get(best, best)})", ratios[best], not missed


def main(chosen):
    if unknown := set(chosen) - {row.name for row in ROWS}:
        sys.exit(f"No row {unknown.pop()!r}. There are: {' '.join(row.name for row in ROWS)}.")
    docker = engine.connect()
    setting = {
        "image": image.ensure(docker),
        "peers_image": derived_image(HERE / "image", "sandboxd-peers"),
    }
    print_head("Work", "sandboxd", "Peers, and the ratio")
    with ExitStack() as stack:
        worker = cache(lambda name: stack.enter_context(start(name, setting)))
        rows = [row for row in ROWS if row.name in chosen or not chosen]
        bars = [report(row, measure(row, worker)) for row in rows]
    if not chosen:
        (HERE.parent / "docs/benchmarks.svg").write_text(chart.draw(bars[: len(CHARTED)]))


if __name__ == "__main__":
    main(sys.argv[1:])
