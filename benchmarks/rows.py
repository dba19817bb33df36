"""What is measured, and how many times better than each peer it should be."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Row:
    name: str
    """Of the method that each contender has for it."""
    title: str
    targets: dict[str, float | None] = field(default_factory=dict)
    """By contender. `sandboxd.true` would stand for our own figure in the row `true`."""
    rounds: int = 9
    batch: int = 1
    """Samples that a contender takes in each of its turns."""
    unit: str = "ms"


_STARTERS = {"llm_sandbox": None, "swe_rex": None}
_RELAYS = {"tinyproxy": None, "no_proxy": None}

CHARTED = [
    Row("warm_thread", "New sandbox to first result, pool warm", {"docker_sdk": 20} | _STARTERS),
    Row("cold_thread", "New sandbox, pool empty", {"docker_sdk": 0.9} | _STARTERS | {"swe_rex": 4}),
    Row("true", "Run `true`", {"swe_rex": 2, "docker_sdk": 14, "llm_sandbox": None}, batch=20),
    Row("cell", "Python cell `print(1)`", {"ipykernel": 2, "llm_sandbox": None}, batch=12),
    Row("wake", "Wake to first result", {"docker_sdk": 12}, rounds=15),
    Row("small_write", "Write a 1 kB file", {"swe_rex": 3, "docker_sdk": None}, batch=20),
    Row("upload", "Upload 100 MB", {"docker_sdk": 1, "swe_rex": 3}),
    Row("download", "Download 100 MB", {"docker_sdk": 2}),
    Row("stream", "Stream 100 MB of stdout", {"docker_sdk": 2}),
    Row("tunnel", "Tunnel, 1 GB", {"squid": 2} | _RELAYS, rounds=5),
    Row("new_tunnel", "New tunnel and 1 kB", {"squid": 0.5} | _RELAYS),
    Row("memory", "Memory of an idle container", {"swe_rex": 3}, rounds=3, unit="MiB"),
]
ROWS = [
    *CHARTED,
    Row("bash", "Run `true` in bash", {"swe_rex": 2}, batch=20),
    Row("cli", "`sandboxd exec NAME -- true`", {"docker_cli": 0.7}, batch=3),
    Row("cli_option", "The same with an option", {"docker_cli": 0.7}, batch=3),
    Row("burst", "50 new sandboxes at once", {"docker_sdk": None}, rounds=3),
    Row("files_in", "10,000 small files in", {"docker_sdk": None}, rounds=5),
    Row("files_out", "10,000 small files out", {"docker_sdk": None}, rounds=5),
    Row("keystroke", "A terminal's keystroke and its echo", {"docker_sdk": None}, batch=30),
    Row("checkpoint", "Checkpoint of 20,000 files, one changed", {"find": 0.5}),
    Row("fork", "Fork 1,000 files to first result", {"docker_sdk": None}, rounds=5),
    Row("deep_wake", "Wake from deep sleep to first result", {"docker_sdk": None}),
    Row("search", "Search 1,000 threads, 10 MB", {"grep": None}, batch=12),
    Row("early_step", "The agent loop's own time, step 10", {"sandboxd.bash": 0.5}, rounds=1),
    Row("late_step", "The same, step 1,000", {"sandboxd.early_step": 0.5}, rounds=1),
]
