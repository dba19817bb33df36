from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

from sandboxd_agent.commands.chat import _Chat
from sandboxd_agent.records import Event


def live(kind, text):
    return Event(None, "live", None, datetime.now(UTC), {"kind": kind, "text": text, "offset": 0})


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
    result = Event(1, "result", None, datetime.now(UTC), {"text": in_time + late, "images": []})
    assert printed(capsys, live("output", in_time), result).split() == (in_time + late).split()
