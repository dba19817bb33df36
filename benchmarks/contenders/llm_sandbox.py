"""llm-sandbox's Docker session, on the sandbox image with a default command."""

from llm_sandbox import SandboxSession

from . import Stopwatch


class Contender:
    def __init__(self, stack, peers_image, **_):
        self.image = peers_image
        self.session = self._open()
        stack.callback(self.session.container.remove, force=True)

    def _open(self):
        session = SandboxSession(image=self.image, keep_template=True, skip_environment_setup=True)
        session.open()
        return session

    def cold_thread(self):
        with Stopwatch() as watch:
            session = self._open()
            assert session.execute_command("true").exit_code == 0
        session.container.remove(force=True)  # Its own `close` waits ten seconds.
        return watch.ms

    warm_thread = cold_thread

    def true(self):
        with Stopwatch() as watch:
            assert self.session.execute_command("true").exit_code == 0
        return watch.ms

    def cell(self):
        with Stopwatch() as watch:
            assert self.session.run("print(1)").stdout == "1\n"
        return watch.ms
