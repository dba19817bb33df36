"""The same calls through each interface, as its users make them. One that it lacks is absent."""

import http.client
import json
import subprocess

import httpx2
import mcp
from anyio.from_thread import start_blocking_portal
from mcp.client.streamable_http import streamable_http_client

from tests.harness.daemon import SANDBOXD

THREAD = "bench"


class PythonClient:
    title = "Client"

    def __init__(self, daemon, _):
        self.client, self.box = daemon.client, daemon.client.sandbox(THREAD)
        self.write, self.read = self.box.files.write, self.box.files.read
        self.send_files, self.fetch_files = self.box.files.upload, self.box.files.download
        self.fork, self.search = self.box.fork, self.client.threads

    def run(self, line):
        return self.box.exec(line).stdout

    def run_in(self, thread, line):
        return self.client.sandbox(thread).exec(line).stdout

    def cell(self, code):
        return self.box.run_python(code).stdout

    def listing(self, path):
        return len(self.box.files.list(path))


class Http:
    title = "HTTP"

    def __init__(self, daemon, _):
        self.address, self.headers = daemon.url.removeprefix("http://"), daemon.client.headers

    def _call(self, method, path, body=None, thread=THREAD):
        connection = http.client.HTTPConnection(self.address)
        path = path if path.startswith("/v1") else f"/v1/sandboxes/{thread}{path}"
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, path, body, self.headers | {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            assert response.status < 300
            return response.read()

    def run(self, line):
        return self.run_in(THREAD, line)

    def run_in(self, thread, line):
        return json.loads(self._call("POST", "/exec", {"command": line}, thread))["stdout"]

    def cell(self, code):
        return json.loads(self._call("POST", "/python", {"code": code}))["stdout"]

    def write(self, path, data):
        self._call("PUT", f"/files/content?path={path}", data)

    def read(self, path):
        return self._call("GET", f"/files/content?path={path}")

    def listing(self, path):
        return len(json.loads(self._call("GET", f"/files?path={path}"))["items"])

    def send_files(self, local, path):
        archive = subprocess.check_output(["tar", "-cC", local, "."])
        self._call("PUT", f"/files/archive?path={path}", archive)

    def fetch_files(self, path, local):
        archive = self._call("GET", f"/files/archive?path={path}")
        subprocess.run(["tar", "-xC", local], input=archive, check=True)

    def fork(self, thread):
        self._call("POST", "/fork", {"thread": thread})

    def search(self, word):
        return json.loads(self._call("GET", f"/v1/threads?q={word}&limit=1000"))["items"]


class Cli:
    title = "CLI"

    def __init__(self, daemon, _):
        self.daemon = daemon

    def _call(self, *words, **options):
        return self.daemon.cli(*words, check=True, timeout=None, text=False, **options).stdout

    def run(self, line):
        return self.run_in(THREAD, line)

    def run_in(self, thread, line):
        return self._call("exec", thread, "--", line).decode()

    def cell(self, code):
        return self._call("python", THREAD, code).decode()

    def write(self, path, data):
        self._call("cp", "-", f"{THREAD}:{path}", input=data)

    def read(self, path):
        return self._call("cp", f"{THREAD}:{path}", "-")

    def send_files(self, local, path):
        self._call("cp", local, f"{THREAD}:{path}")

    def fetch_files(self, path, local):
        self._call("cp", f"{THREAD}:{path}", local)

    def fork(self, thread):
        self._call("fork", THREAD, thread)

    def search(self, word):
        return json.loads(self._call("thread", "ls", word, "--json"))


class McpOverStdio:
    title = "MCP, stdio"

    def __init__(self, daemon, stack):
        self.portal = stack.enter_context(start_blocking_portal())
        client = mcp.Client(self._server(daemon))
        self.client = stack.enter_context(self.portal.wrap_async_context_manager(client))

    def _server(self, daemon):
        return mcp.StdioServerParameters(command=SANDBOXD, args=["mcp", THREAD], env=daemon.env)

    def _call(self, tool, **given):
        result = self.portal.call(self.client.call_tool, tool, given)
        assert not result.is_error, result
        return result.content[0].text

    def run(self, line):
        return self._call("run_command", command=line)

    def cell(self, code):
        return self._call("run_python", code=code)

    def write(self, path, data):
        self._call("write_file", path=path, content=data.decode())


class McpOverHttp(McpOverStdio):
    title = "MCP, HTTP"

    def _server(self, daemon):
        client = httpx2.AsyncClient(headers=daemon.client.headers, timeout=60, trust_env=False)
        return streamable_http_client(f"{daemon.url}/mcp?thread={THREAD}", http_client=client)


WAYS = [PythonClient, Http, Cli, McpOverStdio, McpOverHttp]
