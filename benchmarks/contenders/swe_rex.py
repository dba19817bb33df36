"""SWE-ReX's Docker deployment, on the sandbox image with SWE-ReX added."""

import asyncio
import logging
import tempfile

import docker
from swerex.deployment.docker import DockerDeployment
from swerex.runtime.abstract import Command, UploadRequest, WriteFileRequest

from . import SMALL, Stopwatch, large, memory


class Contender:
    def __init__(self, stack, peers_image, **_):
        logging.disable(logging.WARNING)
        self.image, self.run = peers_image, stack.enter_context(asyncio.Runner()).run
        self.deployment = self._deploy()
        stack.callback(lambda: self.run(self.deployment.stop()))
        self.runtime = self.deployment.runtime

    def _deploy(self):
        deployment = DockerDeployment(image=self.image, pull="never")
        self.run(deployment.start())
        return deployment

    def _time(self, call):
        async def timed():
            with Stopwatch() as watch:
                answer = await call
            assert not getattr(answer, "exit_code", 0)
            return watch.ms

        return self.run(timed())

    def cold_thread(self):
        with Stopwatch() as watch:
            deployment = self._deploy()
            self._time(deployment.runtime.execute(Command(command=["true"])))
        self.run(deployment.stop())
        return watch.ms

    warm_thread = cold_thread

    def memory(self):
        deployment = self._deploy()
        self._time(deployment.runtime.execute(Command(command=["true"])))
        mebibytes = memory(docker.from_env().containers.get(deployment.container_name))
        self.run(deployment.stop())
        return mebibytes

    def true(self):
        return self._time(self.runtime.execute(Command(command=["true"])))

    def bash(self):
        return self._time(self.runtime.execute(Command(command=["bash", "-c", "true"])))

    def small_write(self):
        return self._time(self.runtime.write_file(WriteFileRequest(path="small", content=SMALL)))

    def upload(self):
        with tempfile.NamedTemporaryFile() as file:
            file.write(large())
            file.flush()
            request = UploadRequest(source_path=file.name, target_path="/home/user/uploaded")
            ms = self._time(self.runtime.upload(request))
        self._time(self.runtime.execute(Command(command=["rm", "uploaded"])))
        return ms
