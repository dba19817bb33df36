"""Images and containers that tests and benchmarks use apart from any daemon."""

from contextlib import closing, contextmanager

import docker

from sandboxd.host import engine, image


def derived_image(recipe, repository):
    """Return the name of an image on top of the sandbox image, and build it if it is missing.

    `recipe` is a directory whose Dockerfile gets the sandbox image as `ARG BASE`.
    """
    running = engine.connect()
    base = image.ensure(running)
    name = image.name_for(recipe, repository, base)
    if not running.has_image(name):
        image.build(running, recipe, name, base)
    return name


@contextmanager
def helper_container(command, **options):
    """Run a command in a new container of the sandbox image, until the block ends.

    This does for a test what only root could do on the host. Yield an iterator over the chunks of
    the command's output, as they come. `options` go to docker-py's `containers.create`.
    """
    with closing(docker.from_env()) as client:
        container = client.containers.create(image.name_for(image.RECIPE), command, **options)
        try:
            with closing(container.attach(stream=True)) as output:
                container.start()
                yield output
        finally:
            container.remove(force=True)
