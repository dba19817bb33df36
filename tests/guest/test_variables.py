"""Variables come back the same, or are named."""

SETUP = """
import numpy as np, pandas as pd, conf
mapped = np.memmap("m.dat", "i8", "w+", shape=4); part = mapped[2:]
whole = np.zeros((3, 4), order="F"); row, turned = whole[1], {"k": whole.T[::-1]}
frame = pd.DataFrame({"a": [1.0, 2.0]}); head = frame[:1]; shallow = frame.copy(deep=False)
column, index, masked = frame.a, frame.index, np.ma.array([1, 2], mask=[0, 1])
def counter():
    n = 0
    def add():
        nonlocal n; n += 1
    def get(): return n
    def down(k): return down(k - 1) if k else get()
    return add, down
add, down = counter()
conf.ONE.n = 4; conf.RATE = 2; rated = conf.make()
__version__ = "1"
"""
CONF = """
RATE = 1
def make(): return lambda: RATE
class Thing: pass
ONE = Thing()
def one(default=ONE): return default is ONE and default.n
"""
CHANGES = """
part[0] = 9; mapped.flush(); row[3] = 7; frame.loc[0, "a"] = 5.0; add(); conf.RATE += 1
(np.fromfile("m.dat", "i8").tolist(), whole.tolist(), turned["k"].tolist(), head.a.tolist(),
 shallow.a.tolist(), down(3), rated(), __version__, type(part).__name__,
 column.tolist(), conf.one(), masked.sum())
"""


def test_what_shared_something_still_does(new_box):
    results = []
    for box, sleeps in ((new_box(), 0), (new_box(), 2)):
        box.files.write("conf.py", CONF)
        assert not box.run_python(SETUP).error
        for _ in range(sleeps):
            box.sleep(deep=True)
            assert box.run_python("pass").notices == []
        results.append(box.run_python(CHANGES).text)
    assert results[0] == results[1] and results[0].startswith("([0, 0, 9, 0],")


def test_what_had_to_become_a_copy_is_named(box):
    box.run_python(
        "import numpy as np, pandas as pd, os\n"
        "objects = np.array([[], 1], object); some = objects[:1]\n"
        "raw = bytearray(8); over = np.frombuffer(raw)\n"
        "frame = pd.DataFrame({'a': [1.0]}); values = frame.to_numpy()\n"
        "nameless = np.memmap('gone', 'i8', 'w+', shape=1); os.remove('gone')"
    )
    box.sleep(deep=True)
    result = box.run_python("len(some), len(over), len(values), len(nameless)")
    assert result.text == "(1, 1, 1, 1)"
    assert result.notices[0].endswith("memory: nameless, over, some, values.")


def test_one_array_is_saved_once(box):
    box.run_python(
        "import numpy as np; a = b = c = np.ones(5 << 20); d = [a, a[1:]]; e = f = 'x' * 10**7"
    )
    box.sleep(deep=True)
    assert box.files.stat("/var/tmp/.sandboxd-variables").size >> 20 == 49
    assert box.run_python("a is c is d[0], e is f").text == "(True, True)"


def test_saving_does_not_run_the_interpreter_out_of_memory(box, new_box):
    box.run_python("small = 1; rows = [{'id': n, 'n': str(n)} for n in range(1_450_000)]")
    fork = box.fork(new_box().thread)
    assert box.run_python("len(rows)").text == "1450000"
    result = fork.run_python("small")
    assert result.text == "1" and "rows (too little memory" in result.notices[0]


def test_saving_does_not_take_the_sandbox_past_its_disk_limit(start_daemon):
    box = start_daemon(disk="50MiB").client.sandbox("t")
    box.run_python("first = b'1' * (30 << 20); second = b'2' * (30 << 20); small = 1")
    [notice] = box.checkpoints.take(full=True).notices
    assert notice.endswith("kept: second (the disk limit leaves no room for it).")
    assert box.run_python("len(second)").notices == []
