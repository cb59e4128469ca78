"""Builders, test doubles and servers shared by the tests. Shared fixtures are in `tests/conftest.py`."""
