"""The daemon's log, as text or as one JSON object to a line."""

import json
import logging
from datetime import UTC, datetime

_FIELDS = ("workspace", "thread_id", "run_id")
"""The fields that a caller can add to a line, with the logger's `extra` argument."""


def _fields(record: logging.LogRecord) -> dict[str, str]:
    return {name: value for name in _FIELDS if (value := getattr(record, name, None))}


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        pairs = (f"{name}={value}" for name, value in _fields(record).items())
        return " ".join([self.formatTime(record), record.levelname, record.message, *pairs])


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": datetime.fromtimestamp(record.created, UTC).isoformat()}
        line |= {"level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line | _fields(record))


def configure(format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if format == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    for name in ("sandboxd", "sandboxd_agent"):
        logging.getLogger(name).setLevel(logging.INFO)
