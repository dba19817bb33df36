from datetime import UTC, datetime
from unittest.mock import Mock

from sandboxd_agent.commands.chat import _Chat
from sandboxd_agent.records import Event


def printed(capsys, *pieces):
    """Return what the chat prints for live events, each given as its kind and its text."""
    events = [
        Event(None, "live", None, datetime.now(UTC), {"kind": kind, "text": text, "offset": 0})
        for kind, text in pieces
    ]
    _Chat(Mock(), Mock(transcript=lambda last: events))
    return capsys.readouterr().out


def test_only_a_reply_that_was_withdrawn_is_said_to_start_again(capsys):
    assert "starts again" in printed(capsys, ("text", "Hel"), ("text", "Hi."))
    assert "again" not in printed(capsys, ("output", "[Waiting for room.]\n"), ("text", "Hi."))
