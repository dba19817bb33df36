"""The agent's tools, on what real programs print and real files hold."""

import io
import zipfile

import pytest
from PIL import Image

from tests.harness.provider import Step, call, run, with_model
from tests.harness.watching import finish, texts, wait_for


@pytest.fixture
def box(agent, thread):
    return agent.client.sandbox(thread.id)


def id_in(result):
    return result.partition("with the id ")[2].partition(". ")[0]


def test_a_long_command_gives_the_turn_back_and_runs_on(start_daemon, provider, model):
    daemon = start_daemon(**with_model(provider, command_wait_seconds=1))
    thread = daemon.client.create_thread()
    box = daemon.client.sandbox(thread.id)
    job = "mkfifo a b; echo first; read <a; echo second; read <b; echo third; exit 3"
    model.will(Step(calls=run(job).calls + run("echo too early").calls))
    finish(thread)
    begun, skipped = texts(thread, "result")
    assert begun.startswith("first\n[It is still running") and "not made" in skipped
    assert "wait_for_command" in model.offered and "stop_command" not in str(model.requests[0])

    def wait(pipe):
        box.exec(f"echo >{pipe}")
        model.will(call("wait_for_command", id=id_in(begun)))
        finish(thread)
        return texts(thread, "result")[-1]

    assert wait("a").startswith("second\n[It is still running")
    thread.compact()
    daemon.restart()
    assert wait("b").endswith("third\n[Exit code 3.]") and id_in(begun) in str(model.requests[-2])


def test_a_steer_is_heard_while_a_server_runs_and_the_model_can_stop_it(thread, box, use, model):
    model.will(run("python -m http.server"))
    thread.send("Serve.")
    wait_for(thread, "live", "Serving HTTP")
    thread.send("Is it up?")
    assert thread.wait().seconds < 30 and "Is it up?" in model.heard
    id = id_in(texts(thread, "result")[0])
    assert "Directory listing" in use(
        "run_command", command="curl -s --retry-connrefused --retry 9 localhost:8000"
    )
    assert "GET / HTTP" in use("stop_command", id=id)
    assert box.exec(["pgrep", "-f", "http.server"]).exit_code == 1


def test_a_long_cell_keeps_what_it_displays_and_a_stop_ends_what_is_waited_for(
    thread, box, use, model
):
    box.exec("mkfifo go")
    for code in ("x = 6; print('begun'); open('go').read(); x * 7", "print('again'); open('go')"):
        model.will(call("run_python", code=code))
        thread.send("Go.")
        wait_for(thread, "live", code.partition("print('")[2][:5])
        finish(thread, "Hurry.")
        id = id_in(texts(thread, "result")[-1])
        if code.startswith("x"):
            box.exec("echo >go")
            assert use("wait_for_command", id=id) == "42"
    model.will(call("wait_for_command", id=id, seconds=600))
    thread.send("Wait.")
    wait_for(thread, "reply", '"seconds": 600')
    thread.stop()
    assert use("run_python", code="x") == "6"


def test_a_command_does_not_find_or_kill_its_own_shell(use, box):
    assert use("run_command", command="pgrep -af absent.py || echo none") == "none"
    assert use("run_command", command="pkill -f absent.py; echo alive") == "alive"
    assert box.commands()[-1].command == "pkill -f absent.py; echo alive"


@pytest.mark.parametrize("file", [".profile", ".bashrc", ".bash_profile"])
def test_what_an_installer_adds_to_a_start_up_file_is_found(use, box, file):
    box.files.write("kit/tool", "#!/bin/sh\necho found", mode=0o755)
    install = f"echo 'export PATH=$HOME/kit:$PATH; hi() {{ echo hi; }}' >>~/{file}"
    assert use("run_command", command=f"{install}; source ~/{file} && tool") == "found"
    assert use("run_command", command="tool; hi") == "found\nhi"


def test_a_login_shell_is_otherwise_a_plain_one(box):
    box.exec("""sed -i '1i # Mine.' .bashrc; echo 'A=1; echo Welcome; exec sh; exit' >>.bashrc""")
    text = "cat; echo \"$A\" '\\n'\n. <(echo declare B=2); echo $B\nabsent"
    result = box.exec(text, stdin="in ", login=True)
    assert (result.stdout, result.exit_code) == ("in 1 \\n\n2\n", 127)
    assert result.stderr.endswith("bash: line 3: absent: command not found\n")
    assert box.exec(f": {'x' * 1_000_000}; echo long", login=True).stdout == "long\n"


def test_the_model_is_told_that_cd_and_export_do_not_last(use, model):
    for command in ("cd /tmp", "mkdir a && export A=1"):
        assert "new shell" in use("run_command", command=command)
    assert use("run_command", command="cd /tmp && pwd") == "/tmp"
    assert "do not last" in str(model.requests[-1]["tools"])


def test_a_progress_bar_is_one_line(use):
    bar = r"for n in $(seq 300); do printf '\r\e[32m%d%% done\e[0m\e[K' $((n / 3)); done >&2"
    assert use("run_command", command=bar) == "100% done [redrawn 299 times]"
    two = r"for n in 1, 2, 3: print(f'a {n}\nb {n}', end='\n\x1b[2A' if n < 3 else '\n')"
    lines = use("run_python", code=two).splitlines()
    assert lines == ["a 3 [redrawn 2 times]", "b 3 [redrawn 2 times]"]
    assert use("run_command", command=r"printf 'a\r\nb |\b/\b-\n'") == "a\r\nb -"


def test_long_coloured_output_keeps_every_line(use):
    assert use("run_command", command="seq 2500 | grep --color=always .").split() == [
        str(n) for n in range(1, 2501)
    ]


def test_carriage_returns_in_data_hide_nothing(use, box):
    for data in ("3\r Oslo\n5\r Lima", "a,b\r1,2\r3,4\r5,6", "one\rtwo\rthree", "a;5%\rb;6%\rc;7%"):
        box.files.write("a", data)
        assert use("run_command", command="cat a") == data


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("display({'application/vnd.plotly.v1+json': {'data': []}}, raw=True)", "vnd.plotly"),
        ("SVG('<svg/>')", "image/svg+xml"),
        ("HTML('<b>Total: 7</b>')", "<b>Total: 7</b>"),
        ("HTML('<script>draw()</script>')", "displayed text/html"),
        ("Markdown('# Title')", "# Title"),
        ("JSON({'a': 1})", '{"a": 1}'),
        ("Image(b'\\x89PNG broken', format='png')", "it is broken"),
        ("import webbrowser; webbrowser.open('chart.html');", "no browser"),
        (
            "import matplotlib.pyplot as p; p.switch_backend('Agg'); p.plot([1]); p.show()",
            "follows",
        ),
        ("for n in range(150): clear_output(); display(n)", "149"),
        ("!exit 3", "[Exit code 3.]"),
    ],
)
def test_whatever_a_cell_shows_reaches_the_model_or_is_named(use, code, told):
    assert told in use("run_python", code=f"from IPython.display import *\n{code}")


def test_a_file_is_read_as_what_it_is(use, box, model):
    for encoding in ("utf-16", "utf-16-le", "utf-8-sig", "utf-32"):
        box.files.write("a.txt", "Größe\r\n東京".encode(encoding))
        assert use("read_file", path="a.txt") == "Größe\r\n東京"
    with zipfile.ZipFile(document := io.BytesIO(), "w") as archive:
        for name in ("[Content_Types].xml", "_rels/.rels", "word/document.xml"):
            archive.writestr(name, "<xml/>")
    Image.new("RGB", (9, 9)).save(photo := io.BytesIO(), "jpeg")
    for content, told in (
        (document.getvalue(), "Microsoft Word"),
        ("Größe".encode("latin-1"), "ISO-8859"),
        (b"%PDF-1.4\n", "PDF document"),
        (b"only text", "only text"),
    ):
        box.files.write("a.png", content)
        assert told in use("read_file", path="~/a.png")
    box.files.write("download", photo.getvalue())
    assert use("read_file", path="download") == "[download]" and "data:image/" in model.heard


def test_a_wrong_path_gets_advice(use, thread):
    thread.add_source("sales.csv", b"a")
    assert "Did you mean /home/user/sources/sales.csv?" in use("read_file", path="sales.csv")
    assert "It holds sales.csv" in use("read_file", path="sources")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\n", "a", "1\n2", b"1\r\n2\r\nb\r\n"),
        (b"a\r\nb", "b", "1\n2", b"a\r\n1\r\n2"),
        (b"a\r\nb\r\nc", "\nb\r\n", "\r\n1\n", b"a\r\n1\r\nc"),
        (b"a\r\nb\nc\r\n", "b", "1\n2", b"a\r\n1\n2\nc\r\n"),
        (b'a\r\n"b\nc"\r\n', 'a\n"b\nc', 'a\n"b\nd', b'a\r\n"b\nd"\r\n'),
        (b"a\rb\r", "a", "a\n1", b"a\r1\rb\r"),
        (b"a\nb\n", "a\r\nb", "\\1", b"\\1\n"),
        (b"\xef\xbb\xbfa\n", "a", "é", b"\xef\xbb\xbf\xc3\xa9\n"),
        (b"\xfe\xff\0a\0b", "a", "c", b"\xfe\xff\0c\0b"),
    ],
)
def test_an_edit_keeps_the_files_line_endings_and_encoding(use, box, before, old, new, after):
    box.files.write("a", before)
    use("edit_file", path="a", old=old, new=new)
    assert box.files.read("a") == after


def test_arguments_are_plain_and_none_is_ignored(use, model):
    assert "cwd Extra inputs" in use("run_command", command="pwd", cwd="/tmp")
    assert use("run_command", command="echo a", timeout_seconds=None) == "a"
    assert not any(word in str(model.offered) for word in ("anyOf", "$ref", "'title': 'P"))


def test_only_tools_that_can_do_something_are_offered(start_daemon, provider, model):
    client = start_daemon(**with_model(provider)).client
    thread = client.create_thread()
    thread.add_source("leads.csv", b"a,b\n1,2\n")
    model.will(call("save_output", path="sources/leads.csv"))
    finish(thread)
    assert not any(name in str(model.requests[0]) for name in ("read_rows", "search_threads"))
    assert "read_rows" in model.offered
    other = client.create_thread()
    finish(other)
    assert "read_rows" not in model.offered and "search_threads" in model.offered
    finish(other, "Add a row to leads.csv.")
    assert "write_rows" in model.offered


def test_a_model_that_goes_round_in_circles_is_told_and_then_stopped(thread, model):
    model.will(*[run("false"), run("true")] * 150)
    thread.send("Go.")
    ended = thread.wait()
    assert ended.status == "failed" and "same failing call" in ended.reason and ended.steps < 25
    assert "failed 3 times" in model.heard and "same result 3 times" in model.heard
    model.steps.clear()
    for attempt in range(12):  # A test that fails after each edit is no circle.
        model.will(run("false"), call("write_file", path="a", content=str(attempt)))
    finish(thread)
