"""The files with which a web server plays an index that has one package, `tiny`.

Each function returns a dict from URL paths to contents, for the `files` of a server from origin.py.
"""

import hashlib
import io
import json
import subprocess
import tarfile
import zipfile


def pip_index():
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("tiny.py", "x = 42")
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    name = "tiny-1-py3-none-any.whl"
    return {"/tiny/": f'<a href="/{name}">{name}</a>'.encode(), f"/{name}": wheel.getvalue()}


def npm_index(url):
    """Return the files of an npm registry that is served at `url`."""
    package = {"name": "tiny", "version": "1.0.0"}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in {"package.json": json.dumps(package), "index.js": "exports.x=42"}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    versions = {"1.0.0": package | {"dist": {"tarball": f"{url}/tiny.tgz"}}}
    listing = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    return {"/tiny": json.dumps(listing).encode(), "/tiny.tgz": packed.getvalue()}


def apt_index(box):
    """Return the files of an apt repository. The package is built in the sandbox `box`."""
    control = "Package: tiny\nVersion: 1\nArchitecture: all\nMaintainer: -\nDescription: -\n"
    box.files.write("deb/DEBIAN/control", control)
    box.files.write("deb/usr/share/tiny", "42\n")
    box.exec("dpkg-deb --root-owner-group -b deb tiny.deb")
    deb = box.files.read("tiny.deb")
    listed = f"Filename: tiny.deb\nSize: {len(deb)}\nSHA256: {hashlib.sha256(deb).hexdigest()}\n"
    return {"/./Packages": (control + listed).encode(), "/tiny.deb": deb}


GIT_REPOSITORY = (
    "git init -q -b main repo && cd repo && echo 42 >x && git add x"
    " && git -c user.name=a -c user.email=a@a.test commit -qm x && git update-server-info"
)


def git_files(directory):
    """Make a git repository in `directory`, and return the files that git clones over HTTP."""
    subprocess.run(GIT_REPOSITORY, shell=True, cwd=directory, check=True)
    root = directory / "repo/.git"
    return {f"/{p.relative_to(root)}": p.read_bytes() for p in root.rglob("*") if p.is_file()}
