"""What the daemon can ask of the guest: one class of calls in each module.

Each public method serves the call of the same name, on the thread of the connection that it gets as
its first argument. The call's own arguments come by name. The method may read data from the
connection and send data on it. What it returns is the answer; None is sent as `{}`.

To add a call, add a method. A new class goes into the list in `main`.
"""
