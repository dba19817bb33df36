"""Limits on commands, files, checkpoints, archives and the MCP server."""

import asyncio
import errno
import json
import tarfile

import pytest

from sandboxd import AsyncClient, errors
from tests.harness import until
from tests.integrations.test_mcp import connected

from . import MIB
from .conftest import memory

pytestmark = pytest.mark.timeout(60, func_only=True)


def test_output(capped, box):
    capped.allowance = 500 * MIB
    for most, given in ((10 * MIB, {}), (64 * MIB, {"max_output": 64 * MIB})):
        whole = box.exec(f"yes abcdefg | head -c {most}", **given)
        assert not whole.truncated and whole.stdout == "abcdefg\n" * (most // 8)
    cut = box.exec("yes abcdefg | head -c 500M")
    assert cut.truncated and f"{490 * MIB} bytes cut" in cut.stdout


def test_running_commands_and_calls(capped, box):
    jobs = [box.start(["sleep", "600"]) for _ in range(256)]
    for _ in range(300):
        with pytest.raises(errors.TooMany, match="256 commands"):
            box.start("true")
    jobs[0].kill(), jobs[0].wait()
    assert box.exec("echo room").stdout == "room\n"

    async def crowd():
        async with AsyncClient(capped.url, capped.token) as client:
            job = client.sandbox(box.thread).command(jobs[1].id)
            calls = [asyncio.create_task(job.wait()) for _ in range(300)]
            for _, ended in zip(range(44), asyncio.as_completed(calls), strict=False):
                with pytest.raises(errors.TooMany, match="256 calls"):
                    await ended
            assert sum(call.cancel() for call in calls) == 256

    asyncio.run(crowd())
    until(lambda: capped.http.get(f"/v1/sandboxes/{box.thread}/commands").is_success)
    assert sum(command.running for command in box.commands()) == 255


def test_finished_commands(box):
    for n in range(1000):
        box.exec(["echo", "kept"], id=f"c{n}")
    assert box.command("c0").wait().stdout == "kept\n"
    for n in range(20):
        box.exec("yes | head -c 10M", id=f"large{n}")
    assert len(box.commands()) == 1000
    with pytest.raises(errors.NotFound):
        box.command("c0").wait()
    assert box.command("large0").wait().truncated and not box.command("large15").wait().truncated


def test_the_ids_that_outlive_a_container(capped, box):
    for n in range(600):
        box.exec(["true"], id=f"c{n}")
    capped.container(box).remove(force=True)
    until(lambda: box.info().state == "deep-asleep")
    with pytest.raises(errors.CommandLost):
        box.exec(["true"], id=f"c{600 - 256}")
    assert box.exec(["true"], id="c0").exit_code == 0


def test_what_a_cell_shows(box):
    html = "from IPython.display import HTML; HTML('x' * {})".format
    assert len(box.run_python("for n in range(100): display(n)").outputs) == 100
    assert "9900 outputs" in box.run_python("for n in range(10_000): display(n)").notices[0]
    assert len(box.run_python(html(16 * MIB - 100)).outputs[0].html) == 16 * MIB - 100
    assert "too large" in box.run_python(html(200 * MIB)).notices[0]
    assert box.run_python("raise ValueError('x' * 20_000)").error.message == "x" * 20_000
    assert "characters cut" in box.run_python("raise ValueError('x' * 10**7)").error.message


@pytest.mark.long
@pytest.mark.timeout(300)
def test_the_variables_that_a_deep_sleep_keeps(start_daemon):
    box = start_daemon(memory="4GiB").client.sandbox("t")
    box.run_python("a, b, c, d, e = (bytes([n]) * (255 << 20) for n in range(5))")
    box.sleep(deep=True)
    result = box.run_python("[len(kept) >> 20 for kept in (a, b, c, d)]")
    assert result.text == "[255, 255, 255, 255]" and "e (past 256 MiB" in result.notices[0]


@pytest.mark.long
@pytest.mark.timeout(120)
def test_a_variable_that_takes_for_ever_to_save(box):
    box.run_python("class Slow:\n  def __reduce__(self): __import__('signal').pause()\nx = Slow()")
    box.sleep(deep=True)
    assert "within 60 s" in box.exec("true").notices[0]


def test_a_path(box):
    longest = "/".join(["d" * 199] * 20)
    box.files.write(longest, "deep")
    assert box.files.read(longest) == b"deep"
    with pytest.raises(errors.Invalid, match="4096"):
        box.files.write("d/" * 10_000, "")
    with pytest.raises(OSError, match="too long"):
        box.files.write("d" * 256, "")


def nest(box, levels, name, then):
    code = f"import os\nfor _ in range({levels}): os.mkdir({name!r}); os.chdir({name!r})\n{then}"
    return box.exec(["python", "-c", code])


def test_deep_directories(new_box):
    box = new_box()
    box.files.write(deep := "a/" * 800 + "f", "deep")
    nest(box, 2100, "b", "")
    for attempt in (
        lambda: box.files.mkdir("c/" * 2000),
        lambda: box.files.remove("b", recursive=True),
    ):
        with pytest.raises(OSError, match="nested too deeply") as refusal:
            attempt()
        assert refusal.value.errno == errno.ENAMETOOLONG
    assert box.fork((fork := new_box()).thread).files.read(deep) == b"deep"
    assert fork.checkpoints.list()[0].skipped[0].startswith("b/b/")
    box.files.remove("a", recursive=True)


def test_a_file_at_the_longest_path_does_not_spoil_a_fork(new_box):
    nest(box := new_box(), 20, "d" * 203, "open('f', 'w')")
    assert box.checkpoints.take().skipped
    assert box.fork(new_box().thread).exec("true").exit_code == 0


def test_files_past_the_longest_path_count_towards_the_disk_limit(capped, box):
    nest(box, 100, "d" * 255, "open('f', 'wb').write(bytes(20 << 20))")
    usage = capped.http.get("/v1/usage").json()["items"]
    assert 20 * MIB < next(u["disk"] for u in usage if u["thread"] == box.thread) < 22 * MIB


def test_the_bytes_of_a_checkpoint(start_daemon):
    daemon = start_daemon(disk="20MiB")
    box = daemon.client.sandbox("t")
    box.exec("truncate -s 19M sparse{1..1000}")
    first = box.checkpoints.take()
    past_the_guest = "for n in 1 2 3; do head -c 15M /dev/zero >/home/user/$n; done"
    daemon.container(box).exec_run(["bash", "-c", past_the_guest])
    with pytest.raises(errors.TooLarge, match="40 MiB"):
        box.checkpoints.take()
    assert box.checkpoints.list() == [first]


@pytest.mark.long
def test_a_restore_among_many_files_that_cannot_be_kept(box):
    first = box.checkpoints.take()
    box.exec("seq -f pipe%g 60000 | xargs mkfifo; seq -f file%g 60000 | xargs touch")
    second = box.checkpoints.restore(first.id)
    box.checkpoints.restore(second.id)
    assert len(second.skipped) == 20 and box.files.exists("file60000")


@pytest.mark.long
@pytest.mark.timeout(900)
def test_the_files_of_a_checkpoint(start_daemon):
    daemon = start_daemon()
    box = daemon.client.sandbox("t")
    make = "import os\nfor d in range({}):\n os.mkdir(f'{{d}}'); os.mknod(f'{{d}}/f')\n"
    make += " for n in range(998): os.link(f'{{d}}/f', f'{{d}}/{{n}}')"
    box.exec("rm -rf .??*")
    assert box.exec(["python", "-c", make.format("1000")]).exit_code == 0
    assert (full := box.checkpoints.take()).files == 1_000_000
    box.exec(["python", "-c", make.format("1000, 1100")])
    with pytest.raises(errors.TooLarge, match="1,000,000 files"):
        box.checkpoints.take()
    assert box.checkpoints.list() == [full] and memory(daemon, "VmHWM") < 2 << 30


def member(name, content, size=None):
    header = tarfile.TarInfo(name)
    header.size = size or len(content)
    return header.tobuf(tarfile.GNU_FORMAT) + content + bytes(-len(content) % 512)


CHECKPOINT = {"id": 1, "label": "", "created_at": "2030-01-01T00:00:00Z", "files": 0, "skipped": []}
MANIFEST = {"format": 1, "template": "default", "policy": None, "notices": []}
OPENING = member("sandbox.json", json.dumps(MANIFEST | {"checkpoints": [CHECKPOINT]}).encode())
ARCHIVES = {
    "64 MiB": lambda: member("sandbox.json", b"", 1 << 40),
    "recursion": lambda: member("sandbox.json", b"[" * 100_000),
    "too large": lambda: OPENING + member("entries/0.json", b"[" + b"1," * 30_000_000 + b"1]"),
    "not a whole": lambda: OPENING + member("entries/0.json", b"[" + b"1," * 999_000 + b"1]"),
}


@pytest.mark.parametrize("cause", ARCHIVES)
def test_the_lists_of_an_archive(capped, cause):
    answer = capped.http.post("/v1/sandboxes/imported/import", content=ARCHIVES[cause]())
    assert answer.status_code in (400, 413) and cause in answer.text
    assert capped.http.get("/v1/sandboxes/imported").status_code == 404


def test_an_export_with_the_worst_names_can_be_imported(new_box, tmp_path):
    links = "for n in range(300): os.symlink('[' * 4000, str(n))"
    nest(box := new_box(), 15, "," * 255, links)
    box.export(tmp_path / "a.tar")
    (copy := new_box()).load(tmp_path / "a.tar")
    assert copy.exec("find -type l | wc -l").stdout == "300\n"


@pytest.mark.long
@pytest.mark.timeout(300)
def test_the_versions_of_an_archive(capped):
    capped.allowance = 1500 * MIB
    versions = [[1, None, ["d", "directory"]]] * 1000
    batch = member("entries/0.json", json.dumps(versions).encode())
    answer = capped.http.post("/v1/sandboxes/imported/import", content=OPENING + batch * 10_000)
    assert answer.status_code == 413 and "2,000,000 versions" in answer.text


@pytest.mark.long
@pytest.mark.timeout(300)
def test_the_checkpoints_of_an_archive_and_the_size_of_its_lists(capped):
    def load(content):
        return capped.http.post("/v1/sandboxes/imported/import", content=content)

    def opening(count):
        listed = [CHECKPOINT | {"id": n + 1} for n in range(count)]
        return member("sandbox.json", json.dumps(MANIFEST | {"checkpoints": listed}).encode())

    capped.allowance = 500 * MIB
    assert "too large" in load(opening(500_000)).text
    padded = member("entries/0.json", b"[%s]" % (b" " * 32 * MIB))
    assert "512 MiB" in load(iter([OPENING, *[padded] * 64])).text
    assert load(iter([opening(140_000), *[padded] * 15, bytes(1024)])).is_success
    assert capped.client.sandbox("imported").delete()


@pytest.mark.anyio
async def test_the_mcp_server(capped, box):
    box.exec("mkdir few many; touch few/{1..1000} many/{1..20000}")
    box.run_python("from PIL import Image; Image.new('RGB', (9, 9)).save('a.png')")
    box.exec("cp a.png b.png; truncate -s 30M a.png; yes | head -c 9M >b.txt")
    box.exec("truncate -s 500M b.png b.txt; head -c 30000 b.txt >a.txt")
    async with connected(capped, box.thread, "http") as client:

        async def call(tool, **arguments):
            [block] = (await client.call_tool(tool, arguments)).content
            return block.text if block.type == "text" else block.type

        assert (await call("list_files", path="few")).endswith("[1000 in all.]")
        assert (await call("list_files", path="many")).endswith("more. Use a command.]")
        assert await call("read_file", path="a.png") == "image"
        assert "31,457,280 bytes" in await call("read_file", path="b.png")
        assert await call("read_file", path="a.txt") == "y\n" * 15_000
        assert (await call("read_file", path="b.txt")).endswith("[More from offset 30000.]")
        assert "cut" not in await call("run_python", code="'x' * 29_990")
        shown = await call("run_python", code="for _ in range(99): display('x' * 99_999)")
        assert len(shown) < 31_000 and "characters cut" in shown
        assert await call("write_file", path="c", content="x" * (4 * MIB - 1000)) == "Written."
    answer = capped.http.post("/mcp", content=bytes(100 * MIB))
    assert answer.status_code == 413 and "too large" in answer.text
