"""Exports that come as a zip of zips, or as a manifest with separate parts."""

import json

import pytest

from memory_engine import InputError
from memory_engine.importers import import_files
from tests.importers.test_chat_exports import (
    TRIP_MAPPING,
    make_chatgpt_conversation,
    make_claude_message,
    write_zip,
)

PART_NAMES = ["conversations-000.zip", "conversations-001.zip"]
MANIFEST = {
    "instructions": "Download each file.",
    "total_files": 3,
    "data_files": [
        {
            "category": name.partition("-")[0],
            "filename": name,
            "export_url": f"https://example.invalid/{name}",
        }
        for name in ["light_metadata-000.zip", *PART_NAMES]
    ],
}


def write_parts(directory):
    for name in PART_NAMES:
        conversation = {"uuid": name, "chat_messages": [make_claude_message("q", "human", "你好", 1)]}
        write_zip(directory / name, {"conversations.json": json.dumps([conversation])})
    return {name: (directory / name).read_bytes() for name in PART_NAMES}


@pytest.mark.parametrize(
    "nested_name", ["User Online Activity/Conversations__user-1-chatgpt-0001.zip", "数据.ZIP"]
)
def test_export_nested_in_zip_is_imported(memory, tmp_path, nested_name):
    export = {"conversations.json": json.dumps([make_chatgpt_conversation(TRIP_MAPPING)]), "user.json": "{}"}
    files = {
        nested_name: write_zip(tmp_path / "inner", export).read_bytes(),
        "Files__user-1.zip": write_zip(
            tmp_path / "files", {"upload.csv": "role,content\nuser,Not a chat"}
        ).read_bytes(),
        "Financial/Invoices.csv": "date,amount\n2026-01-01,20",
    }
    report = import_files(memory, write_zip(tmp_path / "export.zip", files))
    assert (report.messages, report.problems) == (2, [])


def test_nested_zip_is_subject_to_expansion_limit(memory, tmp_path):
    nested = write_zip(tmp_path / "inner", {"conversations.json": b" " * 65_000_000}).read_bytes()
    with pytest.raises(InputError, match="over 200 times"):
        import_files(memory, write_zip(tmp_path / "export.zip", {"inner.zip": nested}))


@pytest.mark.parametrize("is_zipped", [False, True])
def test_manifest_imports_its_parts(memory, tmp_path, is_zipped):
    parts = write_parts(tmp_path)
    (path := tmp_path / "manifest.json").write_text(json.dumps(MANIFEST, indent=2), "utf-8-sig")
    if is_zipped:
        path = write_zip(tmp_path / "all.zip", parts | {"manifest.json": path.read_bytes()})
    report = import_files(memory, path)
    assert (report.sessions, report.problems) == (2, [])


def test_manifest_without_parts_names_files_to_download(memory, tmp_path):
    write_parts(tmp_path)
    (tmp_path / PART_NAMES[1]).unlink()
    (path := tmp_path / "manifest.json").write_text(json.dumps(MANIFEST))
    with pytest.raises(
        InputError, match=r"manifest of a Claude export.*Download conversations-001\.zip from"
    ):
        import_files(memory, path)
    with pytest.raises(InputError, match="manifest of a Claude export"):
        import_files(memory, write_zip(tmp_path / "export.zip", {"manifest.json": path.read_bytes()}))
    assert memory.stats().messages == 0
