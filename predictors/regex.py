"""`regex`: the output must match a regular expression."""

import re
from functools import lru_cache
from typing import Any

from wfstdec.fsts.build.patterns import Pattern, compiled_pattern
from wfstdec.fsts.io.labels import Labels
from wfstdec.fsts.runtime.automata.acceptor import Acceptor
from wfstdec.predictors.text.source import Automata, TextSource, shared, text_of
from wfstdec.text.files import naming
from wfstdec.text.vocabulary import Vocabulary


class _PatternAcceptor(Acceptor):
    # A pattern is a condition on what a model writes, and is not worth a second pass.
    is_rescored = False

    def __init__(self, pattern: Pattern) -> None:
        super().__init__(pattern.fst, Labels("bytes"))
        self._characters = pattern.named - {" "}

    @property
    def characters(self) -> frozenset[str]:
        return self._characters


def regex_source(argument: str, keys: object, model: Vocabulary | None) -> TextSource:
    @lru_cache(maxsize=64)
    def compiled(expression: str) -> Automata:
        with naming(f"pattern {expression[:80]!r}"):
            return [_PatternAcceptor(compiled_pattern(expression))]

    def build(value: Any, text: str) -> Automata:
        if not isinstance(value, re.Pattern):
            return compiled(text_of(value))
        flags = "".join(name for name in "aisx" if value.flags & getattr(re, name.upper()))
        inline_flags = f"(?{flags})" if flags else ""
        return compiled(inline_flags + text_of(value.pattern))

    return shared(build, compiled(argument)) if argument else TextSource(build)
