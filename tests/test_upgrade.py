"""What a released version stored opens in this one."""

import json
from pathlib import Path

import alembic.command
from alembic.config import Config
from sqlalchemy import column, create_engine, table

from .harness.provider import with_model
from .harness.watching import texts, wait_for

# Rows that the first release wrote: a compaction, a reply that ends in reasoning, a run that waits
# for an approval, and a queued message.
ROWS = Path(__file__).parent / "data/format_1_thread.jsonl"


def test_a_thread_of_format_1_goes_on(start_daemon, provider, model, tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/agent.db")
    with engine.begin() as db:
        config = Config(attributes={"connection": db})
        config.set_main_option("script_location", "agent.store:migrations")
        alembic.command.upgrade(config, "0001")
        for line in ROWS.read_text().splitlines():
            [(name, row)] = json.loads(line).items()
            db.execute(table(name, *map(column, row)).insert(), row)
    engine.dispose()

    client = start_daemon(**with_model(provider, state=tmp_path), policy=None).client
    thread = client.thread(client.threads()[0].id)
    assert [(run.status, run.steps) for run in thread.runs()] == [
        ("finished", 2),
        ("finished", 1),
        ("waiting", 1),
    ]
    thread.answer(thread.requests()[0])
    wait_for(thread, "message", "Fourth.")
    assert thread.wait().status == "finished" and texts(thread, "result")[-1] == "Written."
    assert all(text in model.heard for text in ("Notes.", "I will write the page.", "Fourth."))
