"""Ways for a test to wait on a thread and to look at it."""


def wait_for(thread, kind, containing=""):
    """The first event, stored or live, of this type that has this text."""
    return next(e for e in thread.events(live=True) if e.type == kind and containing in str(e.data))


def texts(thread, kind):
    return [event.data["text"] for event in thread.transcript() if event.type == kind]


def finish(thread, text="Go."):
    thread.send(text)
    run = thread.wait()
    assert run.status == "finished", run
    return run


def failure(thread, text="Go."):
    """The reason for which a new run fails."""
    thread.send(text)
    run = thread.wait()
    assert run.status == "failed", run
    return run.reason
