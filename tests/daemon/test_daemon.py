import json
import sqlite3
from contextlib import closing
from importlib import import_module

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine


def test_a_second_daemon_on_the_same_state_refuses(daemon):
    second = daemon.cli("serve", "--state", daemon.state, "--port", 0)
    assert second.returncode == 1 and "already serving" in second.stderr
    assert daemon.cli("ls").returncode == 0


def test_what_stops_it_starting_is_named(daemon, tmp_path):
    def failure(*options, **env):
        run = daemon.cli("serve", "--state", tmp_path / "state", *options, env=daemon.env | env)
        assert run.returncode == 1 and "Traceback" not in run.stderr
        return run.stderr

    assert "already in use" in failure("--port", daemon.settings["port"])
    assert "SANDBOXD_MEMORY" in failure(SANDBOXD_MEMORY="lots")
    assert "no image absent:1" in failure("--image", "absent:1")
    assert "DOCKER_HOST" in failure(DOCKER_HOST=f"unix://{tmp_path}/none")
    (tmp_path / "default.toml").write_text('\nalow = ["a.test"]')
    assert "default.toml:2" in failure("--port", 0, "--policies", tmp_path)
    with closing(sqlite3.connect(tmp_path / "state/sandboxd.db")) as database, database:
        database.execute("update sandboxd_version set version_num = 'future'")
    assert "newer sandboxd" in failure("--port", 0)


def test_the_token_survives_a_restart(start_daemon):
    daemon = start_daemon()
    token = daemon.token
    daemon.restart()
    assert daemon.token == token


@pytest.mark.parametrize(
    ("name", "file", "package"),
    [
        ("sandboxd", "sandboxd.db", "sandboxd.storage"),
        ("agent", "agent.db", "sandboxd_agent.storage"),
        ("content", "content/index.db", "sandboxd.storage.content"),
    ],
)
def test_the_migrations_make_the_schema(daemon, name, file, package):
    options = {"version_table": f"{name}_version"}
    options["include_name"] = lambda name, *_: "search" not in str(name)  # Full-text tables.
    with create_engine(f"sqlite:///{daemon.state}/{file}").connect() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, import_module(f"{package}.tables").metadata) == []


def test_doctor(daemon, tmp_path):
    healthy = daemon.cli("doctor", "--json")
    assert healthy.returncode == 0
    assert {f["subject"]: f["level"] for f in json.loads(healthy.stdout)}["sandbox"] == "ok"
    sick = daemon.cli("doctor", env=daemon.env | {"DOCKER_HOST": f"unix://{tmp_path}/none"})
    assert sick.returncode == 1 and "does not answer" in sick.stdout


def test_doctor_names_a_directory_that_it_cannot_read(daemon, tmp_path):
    (loop := tmp_path / "bundles").symlink_to(loop)
    findings = json.loads(daemon.cli("doctor", "--json", "--policies", tmp_path).stdout)
    [found] = [finding for finding in findings if finding["subject"] == "policies"]
    assert found["level"] == "problem" and str(loop) in found["detail"]
