"""Builders for the files that the reader tests use."""

import zipfile

import openpyxl

from memory_engine.documents.files import read_file


def write_file(directory, name, content):
    path = directory / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_content(directory, name, content):
    return read_file(write_file(directory, name, content))


def get_block_texts(outline):
    return [block.text for block in outline.blocks]


def format_outline(outline):
    """Return all the text that is indexed for `outline`."""
    return "\n".join(" > ".join([*block.headings, block.text]) for block in outline.blocks)


def create_workbook(rows, title="Sheet"):
    workbook = openpyxl.Workbook()
    workbook.active.title = title
    for row in rows:
        workbook.active.append(row)
    return workbook


def save_and_read(document, path):
    document.save(path)
    return read_file(path)


def replace_part(path, part_name, transform):
    """Replace one part of the Office file at `path` with `transform(content)`."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, transform(content) if name == part_name else content)
