from tests.stream.stores import client, log, settings, store  # noqa: F401
