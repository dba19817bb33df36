"""Reads and makes skills: folders whose SKILL.md has a description and instructions."""

import base64
import re
from typing import Any

import yaml

from sandboxd.errors import Invalid
from sandboxd_agent.threads.characters import check_characters

_MAX_PATH_BYTES, _MAX_MAIN_BYTES = 255, 200_000
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.{0,8000}?)\n---[ \t]*(?:\n|$)(.*)", re.DOTALL)


def read(files: dict[str, bytes]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Check a skill's files, given by path, and return its resource's `spec` and `private` part.

    The spec has the description and the paths. The private part has the instructions and the files.
    """
    for path in files:
        if {"", ".", ".."} & set(path.split("/")):
            raise Invalid(f"{path!r} is not a path inside the skill's folder.")
        check_characters(path)
        if len(path.encode()) > _MAX_PATH_BYTES:
            raise Invalid(f"{path!r} is longer than {_MAX_PATH_BYTES} bytes.")
    if not (main := next((path for path in files if path.upper() == "SKILL.MD"), None)):
        raise Invalid("A skill needs a SKILL.md.")
    if len(files[main]) > _MAX_MAIN_BYTES:  # A mention gives the model all of it.
        raise Invalid(f"SKILL.md may be {_MAX_MAIN_BYTES:,} bytes. Move the rest to other files.")
    try:
        found = _FRONT_MATTER.fullmatch(files[main].decode("utf-8-sig").replace("\r\n", "\n"))
        head = yaml.load(found[1], yaml.BaseLoader) if found else None
    except RecursionError:
        raise Invalid("The front matter of SKILL.md is nested too deeply.") from None
    except (UnicodeDecodeError, yaml.YAMLError) as error:
        raise Invalid(f"SKILL.md cannot be read: {error}") from None
    fields = {key.lower(): value for key, value in head.items()} if isinstance(head, dict) else {}
    description = fields.get("description")
    if not (found and isinstance(description, str) and 0 < len(description.strip()) <= 1024):
        raise Invalid(
            "SKILL.md must begin with ---, `description:` (up to 1,024 characters), ---."
            " That front matter may have 8,000 characters."
        )
    encoded = {path: base64.b64encode(content).decode() for path, content in files.items()}
    spec = {"description": " ".join(description.split()), "files": sorted(files)}
    return spec, {"body": found[2].strip(), "files": encoded}


def from_text(name: str, description: str, body: str) -> dict[str, bytes]:
    """Return the files of a skill that has only a SKILL.md, with `body` as its instructions."""
    head = yaml.safe_dump({"name": name, "description": description}, allow_unicode=True)
    return {"SKILL.md": f"---\n{head}---\n{body}\n".encode()}
