"""Finds the data that comes with sandboxd, which a clone keeps outside the packages."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
_IN_A_WHEEL = _PACKAGE / "shipped"  # hatch_build.py puts the data here.
TOP = _IN_A_WHEEL if _IN_A_WHEEL.is_dir() else _PACKAGE.parent
"""The directory that has the data: the top of a clone, or its copy inside an installed package."""

POLICIES, IMAGES = TOP / "policies", TOP / "images"
