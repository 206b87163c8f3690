from contextlib import ExitStack
from unittest import mock

import pytest
from hypothesis import settings

from tests.support.service import pool_of, service
from tests.support.worker import Worker

pytest_plugins = ["tests.support.commands", "tests.support.databases", "tests.support.routers"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Hypothesis also draws the constants of loaded modules, so earlier tests would change its examples.
mock.patch("hypothesis.internal.conjecture.providers.is_local_module_file", lambda path: False).start()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def worker(stack):
    return stack.enter_context(Worker().running())


@pytest.fixture
def serve(stack, worker):
    """Start the service over `worker`'s three models, with changes to them or to the pool file."""
    return lambda changes=None, **settings: stack.enter_context(
        service(pool_of(worker.url, changes, **settings))
    )


@pytest.fixture
def client(serve):
    return serve()
