"""Reads glossaries as people keep them. Start with `read_glossary`.

`tbx` reads termbases, and `rows` reads tables, whose cells come from `workbooks` or a text file.
For a table, `header_row` finds the header, `headings` reads each of its cells, and `columns` picks
the source and the target. `entries` has the types that all of them share.
"""

from pathlib import Path

from wfstdec.errors import WfstdecError
from wfstdec.text.glossaries.entries import Choice, GlossaryFile
from wfstdec.text.glossaries.rows import glossary_of_rows
from wfstdec.text.glossaries.tbx import read_tbx
from wfstdec.text.glossaries.workbooks import read_workbook
from wfstdec.text.tables import read_cells

_OTHER_FORMATS = (".xls", ".ods", ".numbers", ".sdltb", ".tmx", ".xlf", ".xliff", ".json")


def read_glossary(path: Path, choice: Choice) -> GlossaryFile:
    """Reads a glossary in the format that its file's suffix implies."""
    suffix = path.suffix.lower()
    if suffix in (".tbx", ".tbxm", ".xml"):
        return read_tbx(path, choice)
    if suffix in (".xlsx", ".xlsm"):
        return glossary_of_rows(read_workbook(path, choice.sheet), path, choice)
    if suffix in _OTHER_FORMATS:
        raise WfstdecError(f"{path}: {suffix} is not read: save it as xlsx, CSV or TBX")
    return glossary_of_rows(read_cells(path), path, choice)
