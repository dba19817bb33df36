from concurrent.futures import ThreadPoolExecutor

from tests.harness import until


def test_variables_are_kept_and_the_interpreter_starts_on_first_use(box):
    assert box.exec("pgrep -fc kernel[.]main").stdout == "0\n"
    assert box.run_python("x = 6 * 7; x").text == "42"
    result = box.run_python("print(x)")
    assert (result.stdout, result.text, result.error, result.outputs) == ("42\n", None, None, [])
    assert box.run_python("import asyncio\nawait asyncio.sleep(0, x)").text == "42"
    assert [file.name for file in box.files.list() if "python" in file.name] == []


def test_output_of_subprocesses_and_c_code_streams(box):
    box.exec("mkfifo go")
    seen = []

    def on_output(chunk):
        seen.append(chunk.text)
        if "".join(seen) == "py\nsh\nc\n":
            box.exec("echo >go")

    code = "print('py')\n!echo sh\nimport ctypes; ctypes.CDLL(None).puts(b'c')\nopen('go').read()"
    result = box.run_python(code, on_output=on_output, timeout=60)
    assert (result.stdout, result.text) == ("py\nsh\nc\n", r"'\n'")


def test_tables_and_figures(box):
    result = box.run_python(
        "import pandas as pd, matplotlib.pyplot as plt\n"
        "table = pd.DataFrame({'a': [1, 2]}); table.plot(); plt.show(); plt.plot([1]); table"
    )
    first, table, last = result.outputs
    assert "<table" in table.html and table.text == result.text == "   a\n0  1\n1  2"
    assert first.png.startswith(b"\x89PNG") and last.png != first.png


def test_errors_are_readable(box):
    box.run_python("def f():\n    return 1 / 0")
    error = box.run_python("f()").error
    assert (error.name, error.message) == ("ZeroDivisionError", "division by zero")
    assert "return 1 / 0" in error.traceback
    assert "IPython" not in error.traceback and "\x1b" not in error.traceback
    for code, name in (
        ("1 +", "SyntaxError"),
        ("input()", "EOFError"),
        ("exit()", "SystemExit"),
    ):
        assert box.run_python(code).error.name == name
    assert box.run_python("f.__name__").text == "'f'"


def test_a_timeout_interrupts_the_cell_and_keeps_the_variables(box):
    box.run_python("import os, subprocess, time; older = subprocess.Popen(['sleep', '700'])")
    for code in ("while True: pass", "os.system('trap \"\" INT; sleep 600'); time.sleep(600)"):
        result = box.run_python(f"x = 1; print('so far')\n{code}", timeout=0.3)
        assert (result.timed_out, result.stdout) == (True, "so far\n")
        assert result.error.name == "TimeoutError" and result.notices == []
    assert box.run_python("x").text == "1"
    until(lambda: box.exec("pgrep -ax sleep").stdout.split()[1:] == ["sleep", "700"])


def test_an_interpreter_that_crashes_or_hangs_is_replaced(box):
    stubborn = "import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass"
    for code, timeout in (("import ctypes; ctypes.string_at(0)", 60), (stubborn, 0.1)):
        result = box.run_python(f"x = 1\n{code}", timeout=timeout)
        assert result.error and "variables are gone" in result.notices[0]
        assert box.run_python("x").error.name == "NameError"
    box.exec("pkill -9 -f kernel[.]main; while pgrep -f kernel[.]main; do :; done")
    assert "variables are gone" in box.run_python("1").notices[0]


def test_cells_take_turns_and_an_id_runs_once(box):
    box.run_python("n = 0")
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: box.run_python("n += 1", id=f"cell-{n % 10}"), range(30)))
    assert box.run_python("n").text == "10"


def test_huge_output_is_bounded(box):
    result = box.run_python("for _ in range(700): print('x' * 1_000_000)\n'y' * 5_000_000")
    assert result.truncated and not result.error and "characters cut" in result.text
    assert "50 outputs" in box.run_python("for n in range(150): display(n)").notices[0]


def test_a_working_file_cannot_shadow_the_interpreter(box):
    box.files.write("json.py", "raise SystemExit")
    box.files.write("mine.py", "x = 42")
    assert box.run_python("import mine; mine.x").text == "42"


def test_a_cell_lists_what_it_was_refused(box):
    result = box.run_python("import requests; requests.get('https://forbidden.test')")
    assert [entry.host for entry in result.network] == ["forbidden.test"]


def test_from_the_command_line(daemon, box):
    assert daemon.cli("python", box.thread, "-", input="x = 2; print(1); x").stdout == "1\n2\n"
    run = daemon.cli("python", box.thread, "x / 0")
    assert run.returncode == 1 and "ZeroDivisionError" in run.stderr
