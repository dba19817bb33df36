"""Containers that do for a test what a user who is not root cannot do on the host."""

from contextlib import closing, contextmanager

import docker

from sandboxd.host import image


@contextmanager
def helper_container(command, **options):
    """Run a command in a new container of the sandbox image, until the block ends.

    Yield an iterator over the chunks of its output, as they come. `options` go to docker-py's
    `containers.create`.
    """
    with closing(docker.from_env()) as client:
        container = client.containers.create(image.name_for(image.RECIPE), command, **options)
        try:
            with closing(container.attach(stream=True)) as output:
                container.start()
                yield output
        finally:
            container.remove(force=True)
