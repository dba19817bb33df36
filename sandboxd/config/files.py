"""Lists directories, such as those of templates and policies, without hiding errors."""

from pathlib import Path


def list_directory(directory: Path) -> list[Path]:
    """Return what is in a directory, sorted. If there is no such directory, that is nothing.

    One that cannot be read raises an `OSError` that names it. `Path.glob` would take it for empty.
    """
    try:
        return sorted(directory.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def is_toml(path: Path) -> bool:
    """Whether a file is named NAME.toml, in any letter case, and is no editor's lock or backup."""
    return path.suffix.lower() == ".toml" and path.name[0] not in ".#"


def toml_files(directory: Path) -> list[Path]:
    return [path for path in list_directory(directory) if is_toml(path)]
