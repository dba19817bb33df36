import errno
import json

import pytest

from sandboxd import Client, errors
from sandboxd.config.templates import TemplateOptions, read_templates
from tests.harness import until

SMALL = '\ufeffMemory = "128 MiB"\r\ndisk = "100MiB"\r\npolicy = " Offline"\r\n[env]\r\nN = 1\r\n'


def test_a_template_shapes_its_sandboxes(start_daemon):
    templates = {"Small": SMALL.replace("[env]", 'runtime = "runc"\npool_size = 1\n[env]')}
    daemon = start_daemon(templates=templates | {"default": 'env = {ALL = "yes"}'})
    until(daemon.pool)
    assert "offline" in daemon.cli("create", "t", "--template", "small").stdout
    box = daemon.client.sandbox("t")
    assert box.exec("echo $ALL $N").stdout == "yes 1\n"
    assert daemon.container(box).attrs["HostConfig"]["Memory"] == 128 << 20
    with pytest.raises(errors.Conflict):
        box.wake(template="default")
    with pytest.raises(errors.NotFound, match="Did you mean 'small'"):
        daemon.client.sandbox("other").wake(template="smal")

    box.files.write("a", bytes(5 << 20))
    [usage] = json.loads(daemon.cli("top", "--json").stdout)
    assert 5 << 20 < usage["disk"] < 6 << 20 and 1 << 20 < usage["memory"] < 64 << 20
    assert "/ 100.0 MiB" in daemon.cli("top").stdout


def test_a_runner_gets_no_looser_policy_from_a_template(start_daemon):
    daemon = start_daemon(templates={"default": 'policy = "offline"', "open": 'policy = "default"'})
    runner = Client(daemon.url, daemon.client.tokens.create("runner").secret)
    with pytest.raises(errors.Forbidden, match="looser"):
        runner.sandbox("t").wake(template="open")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("memroy = 1", "Did you mean 'memory'"),
        ('memory = "lots"', "a.toml: memory"),
        ("\ncpus = ", "line 2"),
        ("[env]\ncpus = 1", "belongs above"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, cause):
    (tmp_path / "a.toml").write_text(text + "\n")
    with pytest.raises(errors.SetupError, match=cause):
        read_templates(tmp_path, TemplateOptions())


def test_a_directory_that_cannot_be_read_is_named_but_a_missing_one_is_empty(tmp_path):
    directory = tmp_path / "templates"
    assert list(read_templates(directory, TemplateOptions())) == ["default"]
    directory.symlink_to(directory)  # Unlike a mode of 0, a loop stops root too.
    with pytest.raises(errors.SetupError, match=f"Cannot read the templates in {directory}"):
        read_templates(directory, TemplateOptions())


WRITERS = {
    "one file": "yes >big",
    "files": "for n in $(seq 1000); do head -c 3M /dev/zero >big$n; sleep 0.02; done",
    "elsewhere": "for n in $(seq 9000); do head -c 500K /dev/zero >/tmp/big$n; sleep 0.003; done",
    "empty files": "mkdir big; cd big; seq 500000 | xargs -n 500 touch",
}


@pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)
def test_a_runaway_writer_is_stopped_and_files_can_be_deleted(start_daemon, writer):
    box = start_daemon(disk="100MiB").client.sandbox("t")
    assert "disk limit of 100 MiB" in box.exec(writer, timeout=100).notices[0]
    assert int(box.exec("du -smc . /tmp | tail -1").stdout.split()[0]) < 500
    with pytest.raises(OSError, match="disk limit") as refusal:
        box.files.write("more", bytes(20 << 20))
    assert refusal.value.errno == errno.EDQUOT
    assert box.exec("rm -rf big* /tmp/big*").exit_code == 0
    result = box.exec("head -c 50M /dev/zero >fits")
    assert (result.exit_code, result.notices) == (0, [])


def test_many_short_commands_cannot_pass_the_limit_by_much(start_daemon):
    box = start_daemon(disk="20MiB").client.sandbox("t")
    for round in range(40):
        box.exec(f"for n in $(seq 20); do head -c 900K /dev/zero >{round}-$n; done")
    result = box.exec("du -sm . 2>/dev/null; touch more")
    assert int(result.stdout.split()[0]) < 120 and "only read and delete" in result.notices[0]
    assert box.exec("rm *-*").exit_code == box.exec("touch more").exit_code == 0


def test_allocating_takes_no_more_than_the_limit(start_daemon):
    box = start_daemon(disk="100MiB").client.sandbox("t")
    assert box.exec("fallocate -l 10M a && fallocate -p -l 5M a && du -m a").stdout == "5\ta\n"
    result = box.exec(
        "touch b; fallocate -n -l 20G b\n"
        "for n in $(seq 20); do fallocate -l 40M c$n & done; wait; du -sm ."
    )
    assert 45 <= int(result.stdout.split()[0]) <= 100 and "`fallocate`" in result.notices[0]


def test_closed_directories_deleted_files_and_the_system_count(start_daemon):
    daemon = start_daemon(allow_root=True)
    daemon.client.sandbox("t").exec("head -c 5M /dev/zero >/usr/share/doc/bash/a", user="root")
    daemon.client.sandbox("t").exec(
        "mkdir d; head -c 10M /dev/zero | tee d/a >b; chmod 0 d; exec 3<b; rm b; sleep 600 &"
    )
    assert daemon.client.usage()[0].disk >> 20 == 25
