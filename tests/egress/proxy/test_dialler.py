"""Which addresses may be dialled. The resolver's answers are supplied, and nothing is dialled."""

from ipaddress import ip_address
from unittest.mock import AsyncMock

import pytest

from sandboxd import addresses
from sandboxd.egress.proxy import dialler
from sandboxd.egress.proxy.refusal import Refusal
from sandboxd.egress.rules.names import Pattern, Target
from sandboxd.egress.rules.policy import Policy, Rule

PLAIN = Policy("", "")
INTERNAL = Policy("", "", hosts={"a.test": "private"})


@pytest.fixture
def answers(monkeypatch):
    """A list of the resolver's answers. Each is given once."""
    waiting = []
    monkeypatch.setattr(addresses, "resolve", lambda _: [ip_address(a) for a in waiting.pop()])
    monkeypatch.setattr(addresses, "own_addresses", lambda: [ip_address("10.0.0.2")])
    return waiting


def usable(policy, host="a.test"):
    return [str(address) for address in dialler.usable_addresses(policy, host)]


def test_only_public_addresses_that_are_not_denied_are_usable(answers):
    answers.append(["10.0.0.1", "169.254.169.254", "168.63.129.16", "::1", "8.8.8.8", "9.9.9.9"])
    assert usable(Policy("", "", deny=(Rule(Pattern("9.9.9.9"), "test", False),))) == ["8.8.8.8"]


def test_a_private_entry_opens_only_private_addresses_of_other_machines(answers):
    answers.append(["10.0.0.1", "10.0.0.2", "169.254.169.254", "168.63.129.16", "::1"])
    assert usable(INTERNAL) == ["10.0.0.1"]


def test_the_refusal_names_what_is_wrong_with_the_first_address(answers):
    answers.append(["10.0.0.1", "::1"])
    with pytest.raises(Refusal, match="resolves to a private address, which only"):
        usable(PLAIN)


def test_an_address_is_screened_without_a_lookup(answers):
    with pytest.raises(Refusal, match="loopback"):
        usable(PLAIN, "[::1]")


@pytest.mark.anyio
async def test_the_dialler_resolves_once_and_passes_on_only_usable_addresses(answers, monkeypatch):
    connect = AsyncMock(side_effect=TimeoutError)
    monkeypatch.setattr(dialler, "_connect", connect)
    answers.append(["127.0.0.1", "192.0.2.1"])
    with pytest.raises(Refusal, match="timed out"):
        await dialler.Dialler(0).dial(INTERNAL, Target("a.test", 443))
    connect.assert_awaited_once_with([ip_address("192.0.2.1")], 443)
