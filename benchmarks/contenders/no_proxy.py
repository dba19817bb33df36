"""curl straight to nginx: the floor of the tunnel rows."""

from . import tunnels


class Contender(tunnels.Rows):
    def __init__(self, stack, peers_image, **_):
        self.container, self.port = tunnels.serve(stack, peers_image, tunnels.NGINX)

    def curl(self, *arguments):
        *options, path = arguments
        url = f"http://127.0.0.1:{self.port}/{path}"
        return self.container.exec_run(["curl", *options, url]).output.decode()
