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


def toml_files(directory: Path) -> list[Path]:
    """List the files named NAME.toml, in any letter case, but no editor's lock or backup."""
    paths = list_directory(directory)
    return [path for path in paths if path.suffix.lower() == ".toml" and path.name[0] not in ".#"]
