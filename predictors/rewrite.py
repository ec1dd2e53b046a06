"""`rewrite`: the output must be one that a transducer gives for the source."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pynini

from wfstdec.core.protocol import Source
from wfstdec.core.specs import path_of
from wfstdec.errors import WfstdecError
from wfstdec.fsts.build.lexicons import literal
from wfstdec.fsts.build.rewriting import Rewriter
from wfstdec.fsts.io.labels import Labels
from wfstdec.fsts.runtime.automata.scanning import printed
from wfstdec.fsts.runtime.cascade import Stage
from wfstdec.predictors.text.fst_reader import FstKeys, FstReader, with_symbols_file
from wfstdec.predictors.text.source import Automata, TextSource, numbered
from wfstdec.text.files import naming
from wfstdec.text.vocabulary import Vocabulary


class RewriteKeys(FstKeys):
    input: str | None = None
    within_text: bool = False


def rewrite_source(argument: str, keys: RewriteKeys, model: Vocabulary | None) -> TextSource:
    rules = _Rules(keys, model)
    source = TextSource(rules.build, reads_source=keys.input is None)
    path = path_of(argument) if argument else None
    is_numbered = "%d" in argument
    if path and is_numbered:
        source = replace(numbered(source.build, path), reads_source=source.reads_source)
    elif path and keys.input is None:
        automata_of = rules.rewriter(path)
        source = replace(source, for_line=lambda line: automata_of(line.text), files=[path])
    if keys.input is not None:
        source = _as_stage(source, rules, keys, path, is_numbered)
    return with_symbols_file(source, keys)


def _as_stage(
    source: TextSource, rules: "_Rules", keys: RewriteKeys, path: Path | None, is_numbered: bool
) -> TextSource:
    """Makes a stage of a cascade, which reads another predictor's outputs and not the source."""
    if keys.transducer is not None:
        raise WfstdecError("a stage of a cascade takes no transducer: add that as another stage")
    shared_stage = rules.stage(path) if path and not is_numbered else None

    def stage(value: Any, line: Source) -> Stage:
        if value is not None:
            return rules.stage(value)
        if shared_stage:
            return shared_stage
        return rules.stage(Path(str(path).replace("%d", str(line.line + 1))))

    if path and shared_stage:
        source = replace(source, for_line=lambda line: [], files=[path])
    return replace(source, input=keys.input, stage=stage)


class _Rules:
    """Reads transducers as the keys say. A `value` is a path or an FST."""

    def __init__(self, keys: RewriteKeys, model: Vocabulary | None) -> None:
        self._reader = FstReader(keys, model)
        self._within_text = keys.within_text

    def build(self, value: Any, text: str) -> Automata:
        return self.rewriter(value)(text)

    def rewriter(self, value: Any) -> Callable[[str], Automata]:
        """Returns a function from a source text to the automata of its rewritings."""
        if self._within_text:
            stage = self.stage(value)
            output_labels = Labels("bytes", tidy=True)

            def outputs(text: str) -> pynini.Fst:
                return stage.step(literal(printed(text)))
        else:
            fst, input_labels, output_labels = self._read(value)
            with naming(_origin(value)):
                outputs = Rewriter(fst, input_labels).outputs

        def automata(text: str) -> Automata:
            with naming(_origin(value)):
                return self._reader.automata(outputs(text), output_labels)

        return automata

    def stage(self, value: Any) -> Stage:
        with naming(_origin(value)):
            return Stage(*self._read(value), self._within_text)

    def _read(self, value: Any) -> tuple[pynini.Fst, Labels, Labels]:
        reader = self._reader
        with naming(_origin(value)):
            fst = reader.fst(value)
            input_labels = reader.labels(fst.input_symbols())
            output_labels = reader.labels(fst.output_symbols(), tidy=True)
            return fst, input_labels, output_labels


def _origin(value: Any) -> object:
    """Returns the path that an error should name, if the transducer came from a file."""
    return value if isinstance(value, str | Path) else ""
