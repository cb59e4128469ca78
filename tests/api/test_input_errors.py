"""Public models raise `InputError`, which names the invalid field."""

import pickle

import pytest

from memory_engine import InputError, Message, Policy, Redaction, Rollout, Settings, Shares, TenantPolicy


@pytest.mark.parametrize(
    ("model", "arguments", "expected_field"),
    [
        (Settings, {"timezone": "x"}, "timezone"),
        (Settings, {"shares": {"window": 0}}, "shares.window"),
        (Settings, {"llm_model": "name"}, None),
        (Policy, {"budget": -1}, "budget"),
        (Policy, {"unknown": 1}, "unknown"),
        (Shares, {"recall": 2}, "recall"),
        (Rollout, {"share": 0.5, "policy": {"shares": {"live": -1}}}, "policy.shares.live"),
        (Redaction, {}, None),
        (TenantPolicy, {"redaction": {"patterns": ["("]}}, "redaction.patterns.0"),
        (Message, {"role": "narrator"}, "role"),
    ],
)
def test_constructor_with_invalid_field_raises_input_error(model, arguments, expected_field):
    with pytest.raises(InputError) as raised:
        model(**arguments)
    assert isinstance(raised.value, ValueError)
    assert raised.value.field == expected_field
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_settings_with_malformed_variable_raises_input_error(monkeypatch):
    monkeypatch.setenv("MEMORY_ENGINE_BY_TAG", "{")
    with pytest.raises(InputError, match="by_tag"):
        Settings()


def test_settings_file_error_names_path_for_each_field(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_text('budget = -1\ntimezone = "x"')
    with pytest.raises(InputError) as raised:
        Settings.from_file(path)
    assert f"{path}: budget: " in str(raised.value)
    assert f"{path}: timezone: 'x' is unknown" in str(raised.value)


def test_settings_error_omits_database_password():
    with pytest.raises(InputError) as raised:
        Settings(database_url="mysql://user:hunter2@host/name")
    assert raised.value.field == "database_url"
    assert "hunter2" not in str(raised.value)
