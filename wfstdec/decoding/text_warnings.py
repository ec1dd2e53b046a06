"""Warns, as lines are decoded, of text that a predictor cannot read or may leave out."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

from wfstdec.core.results import Result
from wfstdec.decoding.input_lines import Task
from wfstdec.decoding.system import System
from wfstdec.options import Options
from wfstdec.predictors.neural import Model
from wfstdec.predictors.text.source import TextMember
from wfstdec.text.sentences import split_sentences

_MAX_CHARACTERS_SHOWN = 20
_MAX_UNKNOWN_SHARE = 0.25
# With no language given, English's abbreviations serve. Other scripts' stops are found too.
_LANGUAGE = "en"
_log = logging.getLogger("wfstdec")


class LostTextWarnings:
    """Warns of source text that may vanish from the output: characters, and whole sentences.

    A decoder names each character once, and warns of sentences once.
    """

    def __init__(self, system: System, options: Options) -> None:
        self._models = system.translators()
        self._reported_characters: set[str] = set()
        self._watches_sentences = bool(self._models) and not options.split_sentences

    def check(self, tasks: Sequence[Task], texts: Sequence[TextMember]) -> None:
        to_decode = [task for task in tasks if task.target is None]
        for name, model in self._models.items():
            self._warn_of_characters(name, self._unknown_characters(model, to_decode, texts))
        if self._watches_sentences:
            self._check_sentences(to_decode)

    def _check_sentences(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            is_text = task.source.annotation is None
            if is_text and len(split_sentences(task.source.text, _LANGUAGE).sentences) > 1:
                self._watches_sentences = False
                _log.warning(
                    f"warning: line {task.source.line + 1} has several sentences, and a model may "
                    "leave some out: add --split-sentences LANG"
                )
                return

    def _unknown_characters(
        self, model: Model, tasks: Sequence[Task], texts: Sequence[TextMember]
    ) -> dict[str, int]:
        """Maps each character that the model lacks and nothing copies to its first line."""
        first_lines: dict[str, int] = {}
        for task in tasks:
            text = task.source.text
            if self._reported_characters.issuperset(model.unknown_characters(text)):
                continue
            for member in texts:
                if member.source.uncopied:
                    text = member.source.uncopied(text)
            for character in model.unknown_characters(text):
                first_lines.setdefault(character, task.source.line + 1)
        return first_lines

    def _warn_of_characters(self, name: str, first_lines: dict[str, int]) -> None:
        new = [character for character in first_lines if character not in self._reported_characters]
        if not new:
            return
        self._reported_characters.update(new)
        shown = ", ".join(map(repr, new[:_MAX_CHARACTERS_SHOWN]))
        if len(new) > _MAX_CHARACTERS_SHOWN:
            shown += f" and {len(new) - _MAX_CHARACTERS_SHOWN} more"
        _log.warning(
            f"warning: {name} cannot read {shown}, "
            f"first in line {first_lines[new[0]]}: to keep such text, add the predictor "
            "copy with --set copy.unknown=true"
        )


class UnknownTokenWarnings:
    """Warns, once for each, of predictors that read much of the output as `<unk>`."""

    def __init__(self, system: System) -> None:
        # Given a predictor's tokens, its counter returns how many are unknown and how many it read.
        self._counters: dict[str, Callable[[list[str]], tuple[int, int]]] = {}
        for group in system.groups[1:]:
            vocabulary = group.ensemble.vocabulary
            if vocabulary.unk is not None:
                name = group.ensemble.members[0].name
                self._counters[name] = partial(_count_unknown, vocabulary.tokens[vocabulary.unk])
        for member in system.texts:
            if member.source.count_unknown:
                self._counters[member.name] = member.source.count_unknown

    def check(self, results: Sequence[Result]) -> None:
        best = [result.hypotheses[0] for result in results if result.hypotheses]
        for name, counter in list(self._counters.items()):
            tokens = [token for hypothesis in best for token in hypothesis.predictors[name].tokens]
            unknown, total = counter(tokens)
            if unknown > max(2, _MAX_UNKNOWN_SHARE * total):
                self._counters.pop(name, None)
                _log.warning(
                    f"warning: {unknown} of the {total} tokens that {name} read were <unk>: "
                    "check its vocabulary, and whether it needs the key transducer"
                )


def _count_unknown(unknown_token: str, tokens: list[str]) -> tuple[int, int]:
    return tokens.count(unknown_token), len(tokens)
