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
    """Builds an FST from two vocabularies, a word list, a table or a pattern, and writes it."""
    if sum(option is not None for option in (inner or outer, words, table, pattern)) != 1:
        raise WfstdecError("give one of --from with --to, --words, --table and --pattern")
    if (sequences and not words) or (within_text and not table) or bool(inner) != bool(outer):
        raise WfstdecError("--sequences needs --words, --within-text --table, and --from --to")
    if is_string_file and (not table or header is not None):
        raise WfstdecError("--pynini needs --table, and its files have no header")
    if output is None and sys.stdout.isatty():
        raise WfstdecError("an FST is binary: give -o FILE")
    inputs = [words, table]
    if inner and outer:
        inputs += _files_of(inner) + _files_of(outer)
    with byte_writer(output, inputs) as open_output, naming(words or table):
        if words:
            fst = fsts.word_list(_entries(words), sequences=sequences)
        elif table and is_string_file:
            fst = read_string_file(table)
            fst = anywhere(fst) if within_text else fst.optimize()
        elif table:
            rows = [
                (row.source, row.target, _cost(row, table)) for row in read_mapping(table, header)
            ]
            fst = fsts.table(rows, within_text=within_text)
        elif pattern is not None:
            fst = fsts.pattern(pattern)
        else:
            fst = fsts.transducer(_vocabulary(inner or ""), _vocabulary(outer or ""))
        open_output().write(fst.write_to_string())


class FstFile:
    """Does `fst info`, `fst draw` and `fst apply`. `rule` names one FST of an archive."""

    def __init__(
        self, path: Path, symbols: Path | None, labels: LabelKind | None, rule: str | None
    ) -> None:
        self._path = path
        self._labels = labels
        self._rule = rule
        self._inputs = [path, symbols]
        self._symbols = fsts.read_symbols(symbols) if symbols else None

    def described(self) -> Iterator[str]:
        """Yields the lines of `fst info`, for every FST of an archive unless one is named."""
        is_whole_archive = self._rule is None and files.is_far(self._path)
        archive = files.read_far(self._path) if is_whole_archive else {}
        with naming(self._path):
            if not archive:
                yield from _info_lines(self._fst())
            for key, data in archive.items():
                yield f"{key}:"
                for line in _info_lines(files.from_bytes(data, "", self._symbols)):
                    yield f"  {line}"

    def draw(self, form: str | None, output: Path | None) -> None:
        if not form:
            form = "dot" if output and output.suffix.lower() in (".dot", ".gv") else "svg"
        with line_writer(output, self._inputs) as write, naming(self._path):
            write(fsts.draw(self._fst(), form, labels=self._labels).rstrip("\n"))

    def apply(
        self, texts: Sequence[str], nbest: int | None, source: Path | None, output: Path | None
    ) -> int:
        """Writes what the FST makes of each text, and returns the number that have no output."""
        if texts and source:
            raise WfstdecError("give TEXT or --input, not both")
        with naming(self._path):
            fst = self._fst()
            rewriter = Rewriter(fst, Labels.of(fst.input_symbols(), self._labels))
            output_labels = Labels.of(fst.output_symbols(), self._labels)
        failures = 0
        with line_writer(output, [*self._inputs, source]) as write:
            for number, text in enumerate(texts or read_lines(source, keep_invalid=True)):
                try:
                    if not is_valid_text(text):
                        raise WfstdecError("not valid UTF-8")
                    best = best_outputs(rewriter.outputs(text), output_labels, nbest or 1)
                except WfstdecError as error:
                    best = []
                    if text.strip():
                        failures += 1
                        print(f"line {number + 1}: {self._path}: {error}", file=sys.stderr)
                rewrites = [(rewrite.text.replace("\n", " "), rewrite.cost) for rewrite in best]
                if nbest:
                    for rewritten, cost in rewrites:
                        write(_nbest_line(number, rewritten, cost))
                else:
                    write(rewrites[0][0] if rewrites else "")
        return failures

    def _fst(self) -> pynini.Fst:
        return fsts.read_fst(self._path, self._symbols, rule=self._rule)


def _nbest_line(number: int, text: str, cost: float) -> str:
    score = 0 - cost  # negating would print a cost of zero as -0
    return f"{number} ||| {escaped_field(text)} ||| cost= {cost:g} ||| {score:g}"


def _info_lines(fst: pynini.Fst) -> list[str]:
    return [f"{name:<18}{_info_value(value)}" for name, value in fsts.info(fst).items()]


def _info_value(value: object) -> str:
    if value is None:
        return "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) and value > 10**15:
        return f"about 10^{math.log10(value):.0f}"
    return f"{value:g}" if isinstance(value, float) else str(value)


def _files_of(spec: str) -> list[Path]:
    """Returns the files that a vocabulary may be read from.

    For a model, they are all those in its folder except FSTs, which may be built there again.
    """
    path = path_of(spec.partition(":")[2])
    if ":" not in spec or not path.is_dir():
        return [path]
    return [file for file in path.iterdir() if ".fst" not in file.suffixes]


def _entries(path: Path) -> Iterator[str]:
    for number, line in enumerate(read_sheet(path, "cells"), 1):
        if "\t" in line.strip() or "\r" in line.strip():
            raise WfstdecError(f"{path}, line {number}: expected one entry a line, not several")
        if entry := " ".join(line.split()):
            yield entry


def _cost(row: Row, path: Path) -> float:
    """Reads a table's third column, which may be missing or have a decimal comma."""
    text = row.others[0] if row.others else ""
    try:
        cost = float(text.replace(",", ".")) if text else 0.0
    except ValueError:
        cost = math.nan
    if not abs(cost) < LARGEST_SCORE:
        raise WfstdecError(f"{path}, line {row.line}: the third column is not a cost")
    return cost


def _vocabulary(spec: str) -> Vocabulary:
    # This imports torch, which the other tools need not wait for.
    from wfstdec.decoding.loading import vocabulary_of

    return vocabulary_of(spec)
