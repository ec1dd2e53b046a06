"""A program that was written against a release keeps working."""

import json
from pathlib import Path

import pytest
from interface import ANY, interface

RECORDS = sorted((Path(__file__).parents[1] / "released").glob("*.json"))


@pytest.mark.parametrize("record", RECORDS, ids=lambda path: path.stem)
def test_no_name_parameter_or_flag_has_gone(record):
    today = set(interface())
    missing = set(json.loads(record.read_text())) - today
    # A flag that once had choices may now take any value.
    assert [line for line in missing if f"{line.rpartition(' ')[0]} {ANY}" not in today] == []
