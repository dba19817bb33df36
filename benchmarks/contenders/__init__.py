"""A contender has a method for each row. It takes one sample, and checks that the work was done."""

import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

LARGE = 100_000_000
SMALL = "x" * 1000
MAKE_LARGE = f"test -e large || head -c {LARGE} /dev/urandom >large"
MAKE_TREE = "for d in {1..1000}; do mkdir $d; for f in {1..20}; do echo $d $f >$d/$f; done; done"
MAKE_SMALL_TREE = MAKE_TREE.replace("1000", "50")
BURST, FILES = 50, 10_000
RARE_WORD = "marzipan"


def at_once(work):
    """The time until all of a burst are done, and what they returned."""
    with ThreadPoolExecutor(BURST) as threads, Stopwatch() as watch:
        made = list(threads.map(work, range(BURST)))
    return watch.ms, made


def scratch(stack):
    return Path(stack.enter_context(tempfile.TemporaryDirectory()))


@cache
def small_files(stack):
    directory, chance = scratch(stack), random.Random(0)
    for number in range(FILES):
        (path := directory / str(number % 100) / str(number)).parent.mkdir(exist_ok=True)
        path.write_bytes(chance.randbytes(chance.randrange(2000)))
    return directory


def count_files(directory):
    return sum(path.is_file() for path in Path(directory).rglob("*"))


def conversations():
    """A thousand of 10 kB, with words as unevenly spread as real ones. Ten have the rare word."""
    chance = random.Random(0)
    words = [chance.randbytes(3).hex() for _ in range(20_000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    for number in range(1000):
        yield " ".join(chance.choices(words, weights, k=1400) + [RARE_WORD] * (number % 100 == 0))


def memory(container):
    """In MiB, as `docker stats` counts it."""
    stats = container.stats(stream=False, one_shot=True)["memory_stats"]
    return (stats["usage"] - stats["stats"]["inactive_file"]) / (1 << 20)


@cache
def large() -> bytes:
    return random.Random(0).randbytes(LARGE)


class Stopwatch:
    def __enter__(self):
        self._start = time.perf_counter()
        return self

    def __exit__(self, *_):
        self.ms = (time.perf_counter() - self._start) * 1000
