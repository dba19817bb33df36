"""The name and address rules, as pure functions. Nothing here resolves or dials."""

import socket
from contextlib import suppress
from ipaddress import IPv6Address, ip_address

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sandboxd.addresses import why_not_public
from sandboxd.egress.rules.names import Pattern, Target, address_of, normalise
from sandboxd.egress.rules.policy import Policy, Rule, decide, how_looser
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
        assert why_not_public(IPv6Address(prefix) + number)
    assert why_not_public(IPv6Address("2002::") + (number << 80))


@settings(max_examples=1000)
@given(st.ip_addresses())
@example(ip_address("100.64.0.1"))
@example(ip_address("224.0.0.1"))
def test_what_python_calls_not_global_is_refused(address):
    assert why_not_public(address) or (address.is_global and not address.is_multicast)
    assert why_not_public(address, {address})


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
    assert not how_looser(old, old)
    rank = ["deny", "ask", "allow"].index
    for host in HOSTS * (not how_looser(new, old)):
        for port in (22, 80, 443):
            assert rank(verdict(new, host, port, grants)) <= rank(verdict(old, host, port, grants))


@settings(max_examples=500)
@given(st.sampled_from(fuzz.SEEDS), st.integers(0, 200), st.integers(0, 8), st.binary(max_size=8))
def test_the_parsers_bear_damaged_input(seed, at, cut, noise):
    fuzz.parse_all(seed[:at] + noise + seed[at + cut :])
