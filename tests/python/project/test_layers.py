"""Folders depend one way: each includes only those above it in docs/architecture.md."""

import re

import pytest

from checkout import ROOT

TABLE = (ROOT / "docs" / "architecture.md").read_text().split("## Folders")[1].split("\n## ")[0]
ROWS = [re.findall(r"`(\w+)/", row) for row in re.findall(r"^\| (`.*?) \|", TABLE, re.MULTILINE)]
LEVELS = {folder: level for level, row in enumerate(ROWS) for folder in row}


def includes_in(folder):
    """Pairs of a file and what it includes."""
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp", ".cu")]
    assert files, f"{folder} has no sources"
    return [
        (path, header)
        for path in files
        for header in re.findall(r'^#\s*include ["<](.*?)[">]', path.read_text(), re.MULTILINE)
    ]


def offences(folder, is_forbidden):
    return [
        f"{path.relative_to(ROOT)} includes {header}"
        for path, header in includes_in(folder)
        if is_forbidden(header)
    ]


def folder_of(header):
    return header.partition("/")[0] if "/" in header else None


def test_the_table_has_every_folder_of_the_library():
    with_sources = {path.parent.name for path in ROOT.glob("*/*.cpp")}
    assert with_sources - {"bench", "examples"} <= set(LEVELS)


@pytest.mark.parametrize("folder", LEVELS)
def test_a_folder_includes_only_those_above_it(folder):
    later = {other for other, level in LEVELS.items() if level >= LEVELS[folder]} - {folder}
    assert offences(folder, lambda header: folder_of(header) in {*later, "tests", "bench"}) == []


@pytest.mark.parametrize("folder", ["extensions", "examples", "c_api"])
def test_what_a_user_could_write_needs_only_the_public_headers(folder):
    assert offences(folder, lambda header: folder_of(header) in {*LEVELS} - {folder}) == []


def test_the_public_headers_need_only_the_standard_library():
    assert (
        offences("include", lambda h: folder_of(h) != "plait" and not re.fullmatch(r"\w+", h)) == []
    )


@pytest.mark.parametrize("folder", [folder for folder in LEVELS if folder != "formats"])
def test_only_the_formats_see_protobuf(folder):
    assert offences(folder, lambda header: folder_of(header) in ("onnx", "google")) == []
