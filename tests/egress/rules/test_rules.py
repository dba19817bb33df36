"""The name and address rules, as pure functions. Nothing here resolves or dials."""

import asyncio
import socket
from contextlib import suppress
from ipaddress import IPv6Address, ip_address

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sandboxd.addresses import objection
from sandboxd.egress.proxy.dialler import Dialler
from sandboxd.egress.proxy.refusal import Refusal
from sandboxd.egress.rules.names import Pattern, Target, address_of, normalise
from sandboxd.egress.rules.policy import Policy, Rule, decide, looser
from sandboxd.errors import Invalid
from tests import fuzz

PIECES = [
    *"aA1.-_:%[]@/\\* \t\n\0\u3002\uff41\u00ad\u00df\u0430",
    "0x",
    "xn--",
    "127",
    ".example.org",
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(max_size=12)


def rules(entries, allows=True):
    return tuple(Rule(Pattern.parse(entry), "test", allows) for entry in entries)


def verdict(policy, host, port=443, grants=()):
    return decide(policy, rules(grants), Target(normalise(host), port)).verdict


@settings(max_examples=2000)
@given(TEXTS)
def test_a_normalised_name_is_plain_final_and_never_an_address(text):
    with suppress(Invalid):
        name = normalise(text)
        assert normalise(name) == name == Pattern.parse(name).host
        if not address_of(name):
            assert set(name) <= set("abcdefghijklmnopqrstuvwxyz0123456789-_.")
            with pytest.raises(OSError):
                socket.inet_aton(name)


@settings(max_examples=2000)
@given(TEXTS, st.sampled_from(["", "example.org", ".Example.ORG.", "up.example.org"]), TEXTS)
def test_only_names_below_a_wildcard_pass_and_deny_beats_all(before, middle, after):
    policy = Policy("", "", "deny", rules(["*.example.org"]), rules(["up.example.org"], False))
    for host in (before + middle, before + middle + after):
        with suppress(Invalid):
            labels = normalise(host).split(".")
            below = labels[-2:] == ["example", "org"] and labels[:-2] not in ([], ["up"])
            assert (verdict(policy, host, grants=["up.example.org"]) == "allow") == below
            assert verdict(policy, host, 22) == verdict(Policy("", "", "deny"), host) == "deny"


@given(st.ip_addresses(v=4))
def test_an_address_has_one_spelling(address):
    number, (a, b, c, d) = int(address), address.packed
    for text in (f"{number}", hex(number), f"0{a:o}.{b}.{c}.{d}", f"{a}.{b}.{c * 256 + d}"):
        with pytest.raises(Invalid):
            normalise(text)
    for prefix in ("::ffff:0:0", "64:ff9b::", "::"):
        assert objection(IPv6Address(prefix) + number)
    assert objection(IPv6Address("2002::") + (number << 80))


@settings(max_examples=1000)
@given(st.ip_addresses())
@example(ip_address("100.64.0.1"))
@example(ip_address("224.0.0.1"))
def test_what_python_calls_not_global_is_refused(address):
    assert objection(address) or (address.is_global and not address.is_multicast)
    assert objection(address, {address})


class Stopped(Exception):
    pass


def dialled(policy, answers):
    class Supplied(Dialler):
        def resolve(self, name):
            return [ip_address(answer) for answer in answers.pop(name)]  # Only once.

        async def connect(self, addresses, port):
            raise Stopped(*map(str, addresses))

    with pytest.raises(Stopped) as caught:
        asyncio.run(Supplied(0).dial(policy, Target("a.test", 443)))
    return caught.value.args


def test_only_checked_addresses_are_dialled():
    found = ["10.0.0.1", "169.254.169.254", "168.63.129.16", "::1", "8.8.8.8", "9.9.9.9"]
    policy = Policy("", "", deny=rules(["9.9.9.9"], False))
    assert dialled(policy, {"a.test": found}) == ("8.8.8.8",)
    internal = Policy("", "", hosts=((Pattern("a.test"), "private"),))
    assert dialled(internal, {"a.test": found[:4]}) == ("10.0.0.1",)
    with pytest.raises(Refusal, match="private address"):
        dialled(policy, {"a.test": found[:1]})


HOSTS = ["a.test", "x.a.test", "y.x.a.test", "b.test"]
NAMES = st.sampled_from([*HOSTS, "*.a.test", "*.x.a.test"])
POLICIES = st.builds(
    Policy,
    st.just(""),
    st.just(""),
    st.sampled_from(["ask", "deny"]),
    st.lists(st.builds(str.__add__, NAMES, st.sampled_from(["", ":443", ":22"])), max_size=2).map(
        rules
    ),
    st.lists(NAMES | st.just("*"), max_size=2).map(lambda names: rules(names, False)),
)


@settings(max_examples=500)
@given(POLICIES, POLICIES, st.lists(NAMES, max_size=1))
def test_a_policy_that_is_no_looser_lets_no_more_through(new, old, grants):
    assert not looser(old, old)
    rank = ["deny", "ask", "allow"].index
    for host in HOSTS * (not looser(new, old)):
        for port in (22, 80, 443):
            assert rank(verdict(new, host, port, grants)) <= rank(verdict(old, host, port, grants))


@settings(max_examples=500)
@given(st.sampled_from(fuzz.SEEDS), st.integers(0, 200), st.integers(0, 8), st.binary(max_size=8))
def test_the_parsers_bear_damaged_input(seed, at, cut, noise):
    fuzz.parse_all(seed[:at] + noise + seed[at + cut :])
