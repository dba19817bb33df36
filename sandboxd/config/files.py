"""Says which files in a directory of templates or policies count."""

from pathlib import Path


def is_toml(path: Path) -> bool:
    """Return whether the name is NAME.toml, in any case, and not an editor's lock or backup."""
    return path.suffix.lower() == ".toml" and path.name[0] not in ".#"
