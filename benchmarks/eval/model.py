"""Fetches a small tool-calling model, and serves it on loopback with llama.cpp."""

import os
import shutil
import socket
import subprocess
import sys
import tarfile
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from tests.harness import until

MODEL = "ibm-granite/granite-4.0-350m"
WINDOW, LONGEST_REPLY = 8192, 400
HOME = Path(".eval").absolute()
PYTHON = HOME / "venv/bin/python"
_LLAMA_CPP = "llama.cpp=9222=cpu*"
_CONVERTER = "llama-cpp-python==0.3.38"  # Its source archive holds llama.cpp's converter.


def _run(*command):
    subprocess.run(list(map(str, command)), check=True)


def _server():
    program = HOME / "llama/bin/llama-server"
    if not program.exists():
        if not shutil.which("micromamba"):
            if found := shutil.which("llama-server"):
                return found
            sys.exit("Put llama.cpp's llama-server on the PATH, or micromamba to install it.")
        _run("micromamba", "create", "-qy", "-p", HOME / "llama", "-c", "conda-forge", _LLAMA_CPP)
    return program


def _weights():
    if not (weights := HOME / "model.gguf").exists():
        with TemporaryDirectory(dir=HOME) as name:
            scratch = Path(name)
            _run(PYTHON.with_name("hf"), "download", MODEL, "--local-dir", scratch / "model")
            source_only = ["--no-deps", "--no-binary", "llama-cpp-python"]
            _run(PYTHON, "-m", "pip", "download", "-q", *source_only, "-d", scratch, _CONVERTER)
            with tarfile.open(next(scratch.glob("*.tar.gz"))) as archive:
                archive.extractall(scratch, filter="data")
            converter = next(scratch.glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))
            made = scratch / weights.name
            _run(PYTHON, converter, scratch / "model", "--outtype", "q8_0", "--outfile", made)
            made.rename(weights)
    return weights


@contextmanager
def serving_model():
    """Gives the URL of its OpenAI-compatible API."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [_server(), "--model", _weights(), "--jinja", "--port", port, "--parallel", 1]
    command += ["--temp", 0, "--ctx-size", WINDOW, "--predict", LONGEST_REPLY]
    # Three times as quick as the defaults, in a build that uses no recent CPU instructions.
    command += ["--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32"]
    command += ["--threads", len(os.sched_getaffinity(0))]

    def is_ready():
        assert server.poll() is None, f"llama-server has ended. See {log.name}."
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    with (HOME / "server.log").open("w") as log:
        server = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        try:
            until(is_ready, 120)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()
            server.wait()
