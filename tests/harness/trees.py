"""Makes and examines trees of working files, for tests that compare them before and after."""

import json

from .containers import helper_container

TREE = r"""
mkdir -p d/empty closed; echo one >d/a; head -c 3000000 /dev/urandom >big; : >nothing
ln -s d/a link; ln -s /nowhere broken; echo x >$'odd \xff\n'; chmod 751 d/a
echo x >closed/x; chmod 555 closed; touch -hd '2001-02-03 04:05:06.789' d/a d/empty link
"""
"""A script that makes working files of many kinds, with odd names, modes and times."""
_SURVEY = r"""
find . -mindepth 1 -printf '%p %y %m %n %T@ %l\n' | sort
find . -type f -exec sha1sum {} + | sort
"""
_DESCRIBE = """
import hashlib, json, os, stat, sys
found, first_names = {}, {}
for path in sys.argv[1:]:
    if os.path.lexists(path):
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            found[path] = ["symlink", os.readlink(path)]
        elif stat.S_ISDIR(status.st_mode):
            found[path] = ["directory", stat.S_IMODE(status.st_mode)]
        else:
            digest = hashlib.sha1(open(path, "rb").read()).hexdigest()
            name = first_names.setdefault((status.st_dev, status.st_ino), path)
            has_holes = status.st_blocks * 512 < status.st_size
            found[path] = ["file", stat.S_IMODE(status.st_mode), digest, name, has_holes]
print(json.dumps(found))
"""


def survey(box):
    """Return a listing of all working files, with their modes, times and hashes, to compare."""
    result = box.exec(_SURVEY)
    assert not result.stderr
    return result.stdout_bytes


def describe(daemon, box, paths):
    """Return each existing path's kind, with its mode or a symlink's target.

    A file also has its hash, the first of `paths` that is a hard link to it, and whether it has
    holes. This looks as root, so it also sees files that the sandbox's user cannot read.
    """
    box.wake()
    command = ["python3", "-IS", "-c", _DESCRIBE, *paths]
    return json.loads(daemon.container(box).exec_run(command, workdir="/home/user").output)


def script_beside(box, script):
    """Run a bash script on the sandbox's working files, in another container.

    The daemon does not see this, so it neither wakes the sandbox nor waits for it. Use the result
    in a `with` statement, which yields the script's output in chunks.
    """
    volumes = [f"{box.info().container}:/files"]  # A sandbox's volume has its container's name.
    options = {"volumes": volumes, "working_dir": "/files", "network_mode": "none"}
    return helper_container(["bash", "-c", script], **options)


def output_beside(box, script):
    """Run a script as `script_beside` does, wait for its end, and return its output."""
    with script_beside(box, script) as output:
        return b"".join(output).decode()
