"""Lists an image's files, so that a checkpoint can tell which of them a sandbox has deleted.

The engine can compare a container with its image, but that takes seconds at every checkpoint.
"""

from contextlib import closing

from docker import APIClient
from docker.types import LogConfig

from sandboxd.errors import EngineError

_SCRIPT = """
import os, sys
for top, directories, files in os.walk(b"/"):
    sys.stdout.buffer.write(b"%s\\0%s\\0" % (top, b"/".join(directories + files)))
    if top == b"/":
        directories[:] = set(directories) - {b"dev", b"proc", b"sys"}
sys.stdout.buffer.write(b"end")
"""


def list_files(api: APIClient, image: str, oci_runtime: str) -> bytes:
    """Run a short-lived container of the image. `Runtime.list_image` describes the result."""
    host_config = api.create_host_config(
        network_mode="none",
        cap_drop=["ALL"],
        cap_add=["DAC_OVERRIDE"],
        security_opt=["no-new-privileges"],
        mem_limit="512m",
        read_only=True,
        auto_remove=True,
        log_config=LogConfig(type="none"),
        runtime=oci_runtime,
    )
    container = api.create_container(
        image,
        user="0:0",
        entrypoint=["python3", "-I", "-S", "-c", _SCRIPT],
        healthcheck={"test": ["NONE"]},
        network_disabled=True,
        use_config_proxy=False,
        host_config=host_config,
    )["Id"]
    with closing(api.attach(container, stdout=True, stderr=False, stream=True)) as output:
        api.start(container)
        listing = b"".join(output)
    if not listing.endswith(b"\0end"):
        raise EngineError("The files of the sandbox's image could not be listed.")
    return listing
