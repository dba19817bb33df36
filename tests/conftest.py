"""The fixtures that tests in every directory share."""

import itertools
import resource
import ssl
from contextlib import ExitStack, suppress

import pytest
import trustme
from hypothesis import settings

from sandboxd import errors
from tests.harness.daemon import Daemon
from tests.harness.origin import Echo, Web, serving
from tests.harness.provider import Provider, Script, call, with_model
from tests.harness.watching import finish, texts

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A login usually allows 1,024 open files, and the tests' servers hold more connections than that.
_, _most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (_most_files, _most_files))

POLICY = """
deny = ["forbidden.test"]

[hosts]
"*.test" = "127.0.0.1"
"*.web.test" = "127.0.80.1"  # For servers on ports 80 and 443.
"""
_threads = (f"thread-{n}" for n in itertools.count())


def pytest_collection_modifyitems(items):
    """Start with the files that ask for more time, so that no worker ends on one alone."""
    slow = {item.path for item in items if item.get_closest_marker("timeout")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A certificate authority for the tests' servers. Its certificate is in the file `path`."""
    made = trustme.CA()
    made.path = tmp_path_factory.mktemp("ca") / "ca.pem"
    made.cert_pem.write_to_path(made.path)
    return made


@pytest.fixture(scope="session")
def tls(authority):
    """An SSL context for the tests' servers, with a certificate from `authority`."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("origin.test", "a.web.test", "b.web.test").configure_cert(context)
    return context


@pytest.fixture(scope="session")
def daemon(tmp_path_factory, authority):
    """A daemon shared by the tests that neither stop it nor change its settings.

    It refuses a connection to an unknown domain at once, without waiting for a person's answer.
    """
    settings = {"memory": "512MiB", "processes": 256, "hold_seconds": 0}
    with Daemon(
        tmp_path_factory.mktemp("daemon"), POLICY, ca_bundle=authority.path, **settings
    ) as made:
        yield made


@pytest.fixture
def start_daemon(tmp_path_factory):
    """A function that starts a daemon of the test's own, by default without a pool."""
    with ExitStack() as stack:

        def start(policy=POLICY, **settings):
            home = tmp_path_factory.mktemp("daemon")
            return stack.enter_context(Daemon(home, policy, **{"pool_size": 0} | settings))

        yield start


@pytest.fixture
def new_box(daemon):
    """A function that returns a new sandbox of the shared daemon, deleted after the test."""
    boxes = []

    def make():
        boxes.append(daemon.client.sandbox(next(_threads)))
        return boxes[-1]

    yield make
    for box in boxes:
        box.delete()


@pytest.fixture
def box(new_box):
    return new_box()


@pytest.fixture
def web():
    with serving(Web) as server:
        yield server


@pytest.fixture
def echo():
    with serving(Echo) as server:
        yield server


@pytest.fixture
def secure_web(tls):
    with serving(Web, tls) as server:
        yield server


@pytest.fixture(scope="session")
def provider():
    """The server of the scripted model. Tests script it through `model`."""
    with serving(Provider) as server:
        yield server


@pytest.fixture
def model(provider):
    """What the scripted model will do next, and what it has been sent."""
    provider.script = Script()
    yield provider.script
    provider.script.release.set()
    assert provider.script.complaints == []


@pytest.fixture(scope="session")
def agent(tmp_path_factory, provider):
    """A daemon with a model, for the tests that neither stop it nor change its settings."""
    with Daemon(tmp_path_factory.mktemp("agent"), POLICY, **with_model(provider)) as made:
        yield made


@pytest.fixture
def thread(agent, model):
    """A new thread of the shared daemon that has a model."""
    made = agent.client.create_thread()
    yield made
    with suppress(errors.NotFound):
        made.stop()
        made.delete()


@pytest.fixture
def use(thread, model):
    """A function that has the model call a tool, and returns the text of the result."""

    def use(tool, **arguments):
        model.will(call(tool, **arguments))
        finish(thread)
        return texts(thread, "result")[-1]

    return use


@pytest.fixture
def anyio_backend():
    return "asyncio"
