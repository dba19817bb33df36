import io
import os
import random
import socket
import tarfile

import psutil
import pytest

from tests.harness import until


def test_write_read_and_stat(box):
    data = random.Random(0).randbytes(3_000_000)
    box.files.write("new/dir/é #?%.bin", data)
    assert box.files.read("/home/user/new/dir/é #?%.bin") == data
    assert box.files.read("~/new/dir/é #?%.bin", offset=5, length=7) == data[5:12]
    info = box.files.stat("new/dir/é #?%.bin")
    assert (info.kind, info.size, info.mode) == ("file", len(data), 0o644)
    box.files.write("empty", b"")
    assert box.files.read("empty") == b""


def test_the_user_can_edit_an_uploaded_file(box, tmp_path):
    (local := tmp_path / "a").write_text("one\n")
    local.chmod(0o444)
    box.files.upload(local, "d/a")
    assert box.exec("echo two >>d/a && touch d/b && cat d/a").stdout == "one\ntwo\n"


def test_a_write_keeps_the_mode_and_follows_links(box):
    box.files.write("run", "old", mode=0o755)
    box.exec("ln -s run link")
    box.files.write("link", "echo new")
    assert box.exec("stat -c '%F %a' run; cat run").stdout == "regular file 755\necho new"


def test_list_mkdir_move_copy_remove(box):
    box.files.write("a/one", "1")
    box.files.mkdir("a/empty")
    box.exec("ln -s one a/link")
    box.files.copy("a", "b")
    box.files.move("b", "/tmp/c")
    box.files.move("/tmp/c/one", "/tmp/c/two")
    assert [(f.name, f.kind, f.target) for f in box.files.list("/tmp/c")] == [
        ("empty", "directory", None),
        ("link", "symlink", "one"),
        ("two", "file", None),
    ]
    with pytest.raises(OSError, match="not empty"):
        box.files.remove("a")
    box.files.remove("a", recursive=True)
    assert not box.files.exists("a") and not box.files.exists("b")
    assert box.files.list("/tmp/c/empty") == []


def test_failures_are_oserrors(box):
    box.files.write("file", "")
    for kind, attempt in [
        (FileNotFoundError, lambda: box.files.read("missing")),
        (IsADirectoryError, lambda: box.files.read(".")),
        (IsADirectoryError, lambda: box.files.write(".", "")),
        (NotADirectoryError, lambda: box.files.write("file/below", "")),
        (PermissionError, lambda: box.files.read("/etc/shadow")),
        (PermissionError, lambda: box.files.write("/etc/passwd", b"x" * 20_000_000)),
        (OSError, lambda: box.files.remove("/home/user", recursive=True)),
        (OSError, lambda: box.files.copy(".", "inside")),
    ]:
        with pytest.raises(kind):
            attempt()
    assert box.files.exists("file")


@pytest.mark.parametrize("path", ["fifo", "/dev/zero"])
def test_a_fifo_or_a_device_is_refused(box, path):
    box.exec("mkfifo fifo")
    with pytest.raises(OSError, match="Not a regular file"):
        box.files.read(path)


@pytest.mark.parametrize("path", ["/proc/1/mem", "/proc/1/environ", "/proc/self/fd/0"])
def test_the_guest_does_not_lend_its_own_access(box, path):
    assert box.exec(["cat", "/proc/1/environ"]).exit_code
    with pytest.raises(OSError):
        box.files.read(path, length=1)


def test_a_write_that_is_cut_off_leaves_the_old_file(daemon, box):
    box.files.write("d/a", "old")
    with socket.create_connection(("127.0.0.1", daemon.settings["port"])) as sock:
        sock.sendall(
            f"PUT /v1/sandboxes/{box.thread}/files/content?path=d/a HTTP/1.1\r\nHost: localhost\r\n"
            f"Authorization: Bearer {daemon.token}\r\nContent-Length: 9000000\r\n\r\n".encode()
            + bytes(1_000_000)
        )
        until(lambda: len(box.files.list("d")) == 2)
    until(lambda: len(box.files.list("d")) == 1)
    assert box.files.read("d/a") == b"old"


def test_a_source_that_fails_leaves_the_old_file(box):
    def failing():
        yield bytes(1_000_000)
        raise OSError("unreadable")

    box.files.write("a", "old")
    with pytest.raises(OSError, match="unreadable"):
        box.files.write("a", failing())
    assert box.files.read("a") == b"old"


def test_directories_in_and_out(box, tmp_path):
    source, back = tmp_path / "source", tmp_path / "back"
    (source / "deep/empty").mkdir(parents=True)
    (source / "deep" / ("é" * 100)).write_text("long name")
    (source / "run").write_text("#!/bin/sh\necho ran")
    (source / "run").chmod(0o755)
    (source / "link").symlink_to("/etc/passwd")
    box.files.upload(source, "project")
    assert box.exec("project/run").stdout == "ran\n"
    box.files.download("project", back)
    assert (back / "deep" / ("é" * 100)).read_text() == "long name"
    assert (back / "deep/empty").is_dir() and os.access(back / "run", os.X_OK)
    assert os.readlink(back / "link") == "/etc/passwd"


def test_a_download_never_writes_through_a_link(box, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    box.exec(f"mkdir d; ln -s {outside} d/x")
    box.files.download("d", tmp_path / "d")
    box.exec("rm d/x; mkdir d/x; touch d/x/planted")
    with pytest.raises(NotADirectoryError):
        box.files.download("d", tmp_path / "d")
    assert not list(outside.iterdir())


def tar(name):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return buffer.getvalue()


@pytest.mark.parametrize("archive", [tar("../out"), tar("/tmp/out"), tar("a")[:512], b"text"])
def test_a_bad_archive_is_refused(daemon, box, archive):
    response = daemon.http.put(f"/v1/sandboxes/{box.thread}/files/archive?path=d", content=archive)
    assert response.status_code == 400 and "archive" in response.json()["detail"]
    assert not box.files.exists("out") and not box.files.exists("/tmp/out")


def peak(pid):
    status = dict(line.split(":") for line in open(f"/proc/{pid}/status"))  # noqa: SIM115
    return int(status["VmHWM"].split()[0]) << 10


def test_two_gigabytes_cost_no_more_memory_than_two_megabytes(start_daemon):
    daemon = start_daemon()
    box = daemon.client.sandbox("big")

    def move(megabytes):
        box.files.write("big", (bytes(1_000_000) for _ in range(megabytes)))
        assert sum(map(len, box.files.stream("big"))) == megabytes * 1_000_000
        return peak(daemon.process.pid), peak(daemon.container(box).attrs["State"]["Pid"])

    for small, large in zip(move(2), move(2000), strict=True):
        assert large - small < 16 << 20
    before = psutil.Process(daemon.process.pid).memory_info().rss
    assert box.exec("yes", timeout=2, max_output=1 << 20).truncated
    assert peak(daemon.process.pid) - before < 16 << 20
