"""The `sandboxd` command."""

import atexit
import gc
import sys
from collections.abc import Sequence

from sandboxd.client import Client
from sandboxd.errors import SandboxdError

from . import running
from .printing import complain

_FAILED = 125  # As `docker run` and `timeout` do, so that it is not taken for a command's code.


def main(extension: object = None, modules: Sequence[str] = ()) -> None:
    """`extension` is for `serve`: see `daemon.server.Extension`. `modules` add commands."""
    atexit.register(gc.freeze)  # Or a sixth of a short command goes on a last collection.
    word = "".join(sys.argv[1:2])
    try:
        match sys.argv[1:]:
            # This form has no option to parse, and typer takes longer to load than all else.
            case ["exec", thread, "--", *words] if words and not thread.startswith("-"):
                sys.exit(running.run(Client().sandbox(thread), running.command_of(words), {}))
            case _:
                from .tree import build

                build(word, modules)(prog_name="sandboxd", obj=extension)
    except KeyboardInterrupt:
        sys.exit(130)
    except (SandboxdError, OSError) as error:
        complain(error)
        sys.exit(_FAILED if word in ("exec", "python", "attach", "shell") else 1)
