"""What `wfstdec fst` does with files."""

import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import pynini

from wfstdec import fsts
from wfstdec.commands.formats import escaped_field
from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.lexicons import anywhere
from wfstdec.fsts.build.rewriting import Rewriter, best_outputs
from wfstdec.fsts.io import files
from wfstdec.fsts.io.labels import LabelKind, Labels
from wfstdec.fsts.io.string_files import read_string_file
from wfstdec.limits import LARGEST_SCORE
from wfstdec.text.files import byte_writer, is_valid_text, line_writer, naming, read_lines
from wfstdec.text.spreadsheets import read_sheet
from wfstdec.text.tables import Row, read_mapping
from wfstdec.text.vocabulary import Vocabulary


def build_file(
    output: Path | None,
    *,
    inner: str | None,
    outer: str | None,
    words: Path | None,
    sequences: bool,
    table: Path | None,
    within_text: bool,
    header: bool | None,
    pattern: str | None,
    is_string_file: bool = False,
) -> None:
    if sum(each is not None for each in (inner or outer, words, table, pattern)) != 1:
        raise WfstdecError("give one of --from with --to, --words, --table and --pattern")
    if (sequences and not words) or (within_text and not table) or bool(inner) != bool(outer):
        raise WfstdecError("--sequences needs --words, --within-text --table, and --from --to")
    if is_string_file and (not table or header is not None):
        raise WfstdecError("--pynini needs --table, and its files have no header")
    if output is None and sys.stdout.isatty():
        raise WfstdecError("an FST is binary: give -o FILE")
    named = [path for spec in (inner, outer) if spec for path in _files_of(spec)]
    with byte_writer(output, [words, table, *named]) as stream, naming(words or table):
        if words:
            fst = fsts.word_list(_entries(words), sequences=sequences)
        elif table and is_string_file:
            fst = read_string_file(table)
            fst = anywhere(fst) if within_text else fst.optimize()
        elif table:
            read = read_mapping(table, header)
            rows = [(row.source, row.target, _cost(row, table)) for row in read]
            fst = fsts.table(rows, within_text=within_text)
        elif pattern is not None:
            fst = fsts.pattern(pattern)
        else:
            fst = fsts.transducer(_vocabulary(inner or ""), _vocabulary(outer or ""))
        stream().write(fst.write_to_string())


class FstFile:
    def __init__(
        self, path: Path, symbols: Path | None, labels: LabelKind | None, rule: str | None
    ) -> None:
        self._path, self._labels, self._rule = path, labels, rule
        self._inputs = [path, symbols]
        self._symbols = fsts.read_symbols(symbols) if symbols else None

    def described(self) -> Iterator[str]:
        """Every FST of an archive, unless one is named."""
        keys = files.read_far(self._path) if self._rule is None and files.is_far(self._path) else {}
        with naming(self._path):
            for key, data in keys.items():
                yield f"{key}:"
                yield from (
                    f"  {line}" for line in _lines(files.from_bytes(data, "", self._symbols))
                )
            yield from () if keys else _lines(self._fst())

    def draw(self, form: str | None, output: Path | None) -> None:
        form = form or ("dot" if output and output.suffix.lower() in (".dot", ".gv") else "svg")
        with line_writer(output, self._inputs) as write, naming(self._path):
            write(fsts.draw(self._fst(), form, labels=self._labels).rstrip("\n"))

    def apply(
        self, texts: Sequence[str], nbest: int | None, source: Path | None, output: Path | None
    ) -> int:
        """Returns the number of texts that have no output."""
        if texts and source:
            raise WfstdecError("give TEXT or --input, not both")
        with naming(self._path):
            fst = self._fst()
            rewriter = Rewriter(fst, Labels.of(fst.input_symbols(), self._labels))
            written = Labels.of(fst.output_symbols(), self._labels)
        failures = 0
        with line_writer(output, [*self._inputs, source]) as write:
            for number, text in enumerate(texts or read_lines(source, keep_invalid=True)):
                try:
                    if not is_valid_text(text):
                        raise WfstdecError("not valid UTF-8")
                    found = best_outputs(rewriter.outputs(text), written, nbest or 1)
                except WfstdecError as error:
                    found, failures = [], failures + bool(text.strip())
                    if text.strip():
                        print(f"line {number + 1}: {self._path}: {error}", file=sys.stderr)
                printed = [(each.text.replace("\n", " "), each.cost) for each in found]
                for own, cost in printed if nbest else ():
                    write(f"{number} ||| {escaped_field(own)} ||| cost= {cost:g} ||| {0 - cost:g}")
                if not nbest:
                    write(printed[0][0] if printed else "")
        return failures

    def _fst(self) -> pynini.Fst:
        return fsts.read_fst(self._path, self._symbols, rule=self._rule)


def _lines(fst: pynini.Fst) -> Iterator[str]:
    words = {True: "yes", False: "no"}
    for name, value in fsts.info(fst).items():
        if isinstance(value, int) and value > 10**15:
            value = f"about 10^{math.log10(value):.0f}"
        shown = f"{value:g}" if isinstance(value, float) else "none" if value is None else value
        yield f"{name:<18}{words[value] if isinstance(value, bool) else shown}"


def _files_of(spec: str) -> list[Path]:
    """A model's are in its folder."""
    path = path_of(spec.partition(":")[2])
    if ":" not in spec or not path.is_dir():
        return [path]
    return [own for own in path.iterdir() if ".fst" not in own.suffixes]


def _entries(path: Path) -> Iterator[str]:
    for number, line in enumerate(read_sheet(path, "cells"), 1):
        if "\t" in line.strip() or "\r" in line.strip():
            raise WfstdecError(f"{path}, line {number}: expected one entry a line, not several")
        if entry := " ".join(line.split()):
            yield entry


def _cost(row: Row, path: Path) -> float:
    try:
        if abs(cost := float((row.others or [""])[0].replace(",", ".") or 0)) < LARGEST_SCORE:
            return cost
    except ValueError:
        pass
    raise WfstdecError(f"{path}, line {row.line}: the third column is not a cost")


def _vocabulary(spec: str) -> Vocabulary:
    from wfstdec.decoding.loading import vocabulary_of

    return vocabulary_of(spec)
