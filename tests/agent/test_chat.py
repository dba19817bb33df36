from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

from sandboxd.toolkit.text import as_last_drawn
from sandboxd_agent.commands.chat import _Chat
from sandboxd_agent.records import Event


def live(kind, text):
    return Event(None, "live", None, datetime.now(UTC), {"kind": kind, "text": text, "offset": 0})


def result(text):
    return Event(1, "result", None, datetime.now(UTC), {"text": text, "images": []})


def printed(capsys, *events):
    """Return what the chat prints for these events."""
    _Chat(Mock(), Mock(transcript=lambda last: events))
    return capsys.readouterr().out


def test_only_a_reply_that_was_withdrawn_is_said_to_start_again(capsys):
    assert "starts again" in printed(capsys, live("text", "Hel"), live("text", "Hi."))
    waiting = live("output", "[Waiting for room.]\n")
    assert "again" not in printed(capsys, waiting, live("text", "Hi."))


@pytest.mark.parametrize(
    ("in_time", "late"),
    [("a\n", ""), ("", "a\n"), ("a\n", "b\n"), ("ok\nfailed\n", "ok\n"), ("ok\n" * 20, "ok\nok\n")],
    ids=["all in time", "all late", "a new line", "a repeated line", "many repeats"],
)
def test_each_line_of_a_commands_output_is_shown_once(capsys, in_time, late):
    shown = printed(capsys, live("output", in_time), result(in_time + late))
    assert shown.split() == (in_time + late).split()


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("\x1b[31mred\x1b[0m\n", "red\n"),
        ("Oslo,3\r\nLima,5\r\n", "Oslo,3\nLima,5\n"),
        ("\r1/3\r2/3\r3/3\n", "\n1/3\n2/3\n3/3\n"),
        ("a\x1bcb\x07\n", "a\\x1bcb\\x07\n"),
    ],
    ids=["colours", "CRLF", "a progress bar", "other controls"],
)
def test_output_for_a_terminal_is_shown_once_as_plain_text(capsys, output, shown):
    assert printed(capsys, live("output", output), result(as_last_drawn(output))) == shown


def test_a_shortened_result_says_so(capsys):
    numbers = [str(number) for number in range(12)]
    notice, *rest = printed(capsys, result("\n".join(numbers))).splitlines()
    assert "Earlier lines" in notice and [line.strip() for line in rest] == numbers[4:]
    assert printed(capsys, result("x" * 301)) == f"  {'x' * 300}...\n"
