import io
from base64 import b64decode
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2
import mcp
import pytest
from mcp.client.streamable_http import streamable_http_client
from PIL import Image

from tests.harness.daemon import SANDBOXD

pytestmark = pytest.mark.anyio


@asynccontextmanager
async def connected(daemon, thread, transport, token=None, **options):
    async with AsyncExitStack() as stack:
        server = mcp.StdioServerParameters(command=SANDBOXD, args=["mcp", thread], env=daemon.env)
        if transport == "http":
            headers = {"Authorization": f"Bearer {token or daemon.token}"}
            http = await stack.enter_async_context(
                httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False)
            )
            server = streamable_http_client(f"{daemon.url}/mcp?thread={thread}", http_client=http)
        yield await stack.enter_async_context(mcp.Client(server, **options))


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_commands_python_and_files(daemon, box, transport):
    async with connected(daemon, box.thread, transport) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert names == {
            *("run_command", "run_python", "wait_for_command", "stop_command"),
            *("read_file", "write_file", "list_files"),
        }
        await client.call_tool("write_file", {"path": "a", "content": "é"})
        failed = await client.call_tool(
            "run_command", {"command": "cat a; curl -so b a.test; exit 3"}
        )
        assert failed.is_error and failed.content[0].text.startswith("é\n[Exit code 3.]")
        assert "waiting for a person" in failed.content[0].text and box.network.pending()
        code = "import matplotlib.pyplot as plt; plt.plot([1]); 6 * 7"
        text, image = (await client.call_tool("run_python", {"code": code})).content
        assert (text.text, image.mime_type) == ("42", "image/png")
        misspelt = await client.call_tool("run_command", {"command": "true", "timeout": 1})
        assert misspelt.is_error and "timeout_seconds" in misspelt.content[0].text
        assert "a 2" in (await client.call_tool("list_files")).content[0].text
        assert (
            "No such file" in (await client.call_tool("read_file", {"path": "c"})).content[0].text
        )


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_long_command_returns_early_and_runs_on(daemon, box, transport):
    async with connected(daemon, box.thread, transport) as client:

        async def use(tool, **arguments):
            return (await client.call_tool(tool, arguments)).content[0].text

        box.exec("mkfifo go")
        for tool, given in {"run_command": "command", "run_python": "code"}.items():
            line = "!" * (given == "code") + "cat go; echo next; cat go"
            text = await use(tool, **{given: line}, wait_seconds=0)
            id = text.partition("with the id ")[2].partition(".")[0]
            box.exec("echo fed >go")
            assert "fed\nnext\n[It is still" in await use("wait_for_command", id=id, wait_seconds=1)
            assert (
                "next" not in await use("stop_command", id=id)
                and not box.command(id).info().running
            )


async def test_a_files_content_decides_how_it_is_read(daemon, box):
    Image.new("RGB", (9, 9)).save(photo := io.BytesIO(), "jpeg")
    contents = {"photo.png": photo.getvalue(), "text.png": b"text", "wide": "é".encode("utf-16")}
    contents |= {"long": "é".encode() * 5_000_000, "packed": b"\x1f\x8b\x08" + bytes(20)}
    async with connected(daemon, box.thread, "stdio") as client:
        found = {}
        for path, content in contents.items():
            box.files.write(path, content)
            found[path] = (await client.call_tool("read_file", {"path": path})).content[0]
    assert (
        Image.open(io.BytesIO(b64decode(found["photo.png"].data))).get_format_mimetype()
        == found["photo.png"].mime_type
    )
    assert (found["text.png"].text, found["wide"].text) == ("text", "é")
    assert (
        found["long"].text.endswith("é\n[More from offset 30000.]")
        and "gzip" in found["packed"].text
    )


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_new_domain_is_put_to_the_person(start_daemon, web, mode):
    daemon = start_daemon()

    async def person(_, request):
        return mcp.types.ElicitResult(
            action="accept" if "reach a.test" in request.message else "decline", content={}
        )

    line = f"echo x >>count; curl -s a.test:{web.port} b.test:{web.port}; cat count"
    for transport in ("stdio", "http"):
        async with connected(
            daemon, transport, transport, mode=mode, elicitation_callback=person
        ) as client:
            text = (await client.call_tool("run_command", {"command": line})).content[0].text
        assert text.count("hello from") == text.count("\nx\n") == 1 and "b.test" in text
    assert len(web.seen) == 2


async def test_it_takes_a_token_and_its_role(daemon, box):
    assert httpx2.post(f"{daemon.url}/mcp", trust_env=False).status_code == 401
    async with connected(
        daemon, box.thread, "http", daemon.client.tokens.create("viewer").secret
    ) as client:
        assert (
            "takes the role"
            in (await client.call_tool("run_command", {"command": "true"})).content[0].text
        )
