"""Builds, reads, inspects, draws and applies FSTs, all of them `pynini.Fst`.

`io/` reads files, `build/` makes FSTs with pynini, and `runtime/` turns them into the tables and
lazy automata that a search walks. An FST's weights are costs. `runtime/` negates them into scores.
"""

from wfstdec.core.dependencies import needing_pynini as _needing_pynini

with _needing_pynini():
    from wfstdec.fsts.build.bridges import transducer, words_to_subwords
    from wfstdec.fsts.build.lexicons import literal, table, word_list
    from wfstdec.fsts.build.patterns import pattern
    from wfstdec.fsts.build.rewriting import apply
    from wfstdec.fsts.io.drawing import draw
    from wfstdec.fsts.io.files import read_fst
    from wfstdec.fsts.io.summary import info
    from wfstdec.fsts.io.text_format import read_symbols

__all__ = [
    "apply",
    "draw",
    "info",
    "literal",
    "pattern",
    "read_fst",
    "read_symbols",
    "table",
    "transducer",
    "word_list",
    "words_to_subwords",
]
