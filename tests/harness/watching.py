"""Ways for a test to wait on a thread and to look at it."""


def wait_for(thread, kind, containing=""):
    """Return the thread's first event of type `kind` that contains a text, waiting if need be."""
    return next(e for e in thread.events(live=True) if e.type == kind and containing in str(e.data))


def texts(thread, kind):
    """Return the texts of the thread's events of type `kind`, in order."""
    return [event.data["text"] for event in thread.transcript() if event.type == kind]


def finish(thread, text="Go."):
    """Send a message, assert that its run finishes, and return the run."""
    thread.send(text)
    run = thread.wait()
    assert run.status == "finished", run
    return run


def failure(thread, text="Go."):
    """Send a message, assert that its run fails, and return the reason."""
    thread.send(text)
    run = thread.wait()
    assert run.status == "failed", run
    return run.reason
