"""The guest: PID 1 of every sandbox, which runs commands and reads files for the daemon.

Each part imports only from those below it in this list:

- `main` starts up and puts the parts together.
- `calls` has a method for each call that the daemon can make. Start there to follow a request.
- `monitor` is the thread that checks activity and the disk while processes run.
- `checkpoints` holds files still, finds and sends their changes, and writes them back.
- `commands` starts commands, terminals and Python cells, and keeps their output.
- `network` passes outgoing connections to the daemon.
- `limits` measures activity, and enforces the disk limit.
- `link` dials the daemon and dispatches its calls.
- `kernel` is the Python interpreter that runs cells, in a process of its own, as in Jupyter.
- `system` wraps Linux: processes, cgroups, privileges and epoll.

The guest uses only the standard library of Python 3.10. Each new sandbox pays for every import in
start-up time and memory, so what is seldom needed is imported where it is used. Imports are
relative, because inside a sandbox the top package has another name.
"""
