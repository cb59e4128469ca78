"""Validation of `Settings` and `Policy` arguments."""

import pytest

from memory_engine import InputError, Policy, Settings


@pytest.mark.parametrize(
    ("config_class", "field", "value"), [(Settings, "timezone", "x"), (Policy, "budget", -1)]
)
def test_invalid_argument_raises_input_error(config_class, field, value):
    with pytest.raises(InputError, match=f"^{field}: ") as raised:
        config_class(**{field: value})
    assert isinstance(raised.value, ValueError)
