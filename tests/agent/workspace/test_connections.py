"""Which addresses an MCP connection may use. The resolver and the transport below are mocks."""

from ipaddress import ip_address

import httpx2
import pytest

from sandboxd import addresses
from sandboxd.errors import Forbidden
from sandboxd_agent.workspace import connections

pytestmark = pytest.mark.anyio


@pytest.fixture
def send(monkeypatch):
    """A function that says where a request to a name with these addresses would be sent."""

    async def where(_, request):
        return request.url.host, request.extensions["sni_hostname"]

    async def send(*answers):
        monkeypatch.setattr(addresses, "resolve", lambda _: list(map(ip_address, answers)))
        request = httpx2.Request("POST", "https://a.test/")
        return await connections._public_only().handle_async_request(request)

    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", where)
    return send


async def test_a_request_goes_to_the_address_that_was_screened(send):
    assert await send("8.8.8.8", "9.9.9.9") == ("8.8.8.8", "a.test")


async def test_one_address_that_is_not_public_refuses_the_host(send):
    with pytest.raises(Forbidden, match=r"a\.test is a private address\. An admin can mark"):
        await send("8.8.8.8", "10.0.0.1")
