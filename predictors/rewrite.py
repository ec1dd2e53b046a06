"""`rewrite`: the output must be one that a transducer gives for the source."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from wfstdec.core.specs import path_of
from wfstdec.fsts.build.rewriting import Rewriter
from wfstdec.predictors.text.fst_reader import FstKeys, FstReader, with_symbols_file
from wfstdec.predictors.text.source import Automata, TextSource, numbered
from wfstdec.text.files import naming
from wfstdec.text.vocabulary import Vocabulary


def rewrite_source(argument: str, keys: FstKeys, model: Vocabulary | None) -> TextSource:
    return with_symbols_file(_rewrite_source(argument, keys, model), keys)


def _rewrite_source(argument: str, keys: FstKeys, model: Vocabulary | None) -> TextSource:
    reader = FstReader(keys, model)

    def rewriting(value: Any) -> Callable[[str], Automata]:
        origin = value if isinstance(value, str | Path) else ""
        with naming(origin):
            fst = reader.fst(value)
            rewriter = Rewriter(fst, reader.labels(fst.input_symbols()))
            written = reader.labels(fst.output_symbols(), tidy=True)

        def automata(text: str) -> Automata:
            with naming(origin):
                return reader.automata(rewriter.outputs(text), written)

        return automata

    source = TextSource(lambda value, text: rewriting(value)(text), reads_source=True)
    if not argument:
        return source
    path = path_of(argument)
    if "%d" in argument:
        return replace(numbered(source.build, path), reads_source=True)
    automata_of = rewriting(path)
    return replace(source, for_line=lambda line: automata_of(line.text), files=[path])
