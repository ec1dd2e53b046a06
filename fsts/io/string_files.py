"""The string files of pynini and Thrax, with errors that name the line.

A row is an input, an output that may be left out if it is the same, and a cost. Brackets keep the
meaning that they have in pynini's strings.
"""

import re
from pathlib import Path

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.parsing import line_error, parse_score
from wfstdec.text.files import read_lines

_COMMENT = re.compile(r"\s*(?<!\\)#.*", re.ASCII | re.DOTALL)


def read_string_file(path: Path) -> pynini.Fst:
    rows = []
    for line_number, line in enumerate(read_lines(path), 1):
        text = _COMMENT.sub("", line).replace(r"\#", "#")
        if text.strip():
            rows.append(_row(text, path, line_number))
    if not rows:
        raise WfstdecError(f"{path}: there are no entries")
    return pynini.string_map(rows, input_token_type="byte", output_token_type="byte")


def _row(text: str, path: Path, line: int) -> list[str]:
    fields = text.split("\t")
    if len(fields) > 3 or "\0" in text:
        raise line_error(path, line, "expected an input, an output and a cost, parted by tabs")
    if len(fields) == 3 and not fields[2].strip():
        del fields[2]
    if len(fields) == 3:
        try:
            fields[2] = str(parse_score(fields[2]))
        except ValueError:
            raise line_error(path, line, "the third column is not a cost") from None
    for string in fields[:2]:
        if "[" in string or "]" in string:
            try:
                pynini.accep(string)
            except pynini.FstStringCompilationError:
                reason = r"its brackets do not pair up: write \[ and \] for the characters"
                raise line_error(path, line, reason) from None
    return fields
