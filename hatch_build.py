"""Puts into the wheel the data that lies outside the packages. See sandboxd/config/shipped.py."""

import os
import shutil
import subprocess

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ShippedData(BuildHookInterface):
    """Builds the console, and adds it, the policies and the image's recipe to the wheel."""

    def initialize(self, version, build_data):
        if version == "editable":  # An editable install reads the data from the clone.
            return
        if shutil.which("npm"):  # Without Node.js, all but the console still works.
            for step in (["ci", "--omit=dev", "--no-audit", "--no-fund"], ["run", "build"]):
                subprocess.run(["npm", *step], cwd=f"{self.root}/agent/console", check=True)
        for path in ("policies", "images", "agent/console/dist"):
            if os.path.isdir(f"{self.root}/{path}"):
                build_data["force_include"][path] = f"sandboxd/shipped/{path}"
