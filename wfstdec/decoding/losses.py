"""Warns of source text that may vanish from the output: characters, and whole sentences."""

import logging
from collections.abc import Sequence

from wfstdec.decoding.system import System
from wfstdec.decoding.tasks import Task
from wfstdec.options import Options
from wfstdec.predictors.text.source import TextMember
from wfstdec.text.sentences import split_sentences

_MOST_CHARACTERS_SHOWN = 20
# With no language given, English's abbreviations serve. Other scripts' stops are found too.
_LANGUAGE = "en"
_log = logging.getLogger("wfstdec")


class LossWarnings:
    """A decoder names each character once, and warns of sentences once."""

    def __init__(self, system: System, options: Options) -> None:
        self._models = system.translators()
        self._named: set[str] = set()
        self._watches_sentences = bool(self._models) and not options.split_sentences

    def check(self, tasks: Sequence[Task], texts: Sequence[TextMember]) -> None:
        decoded = [task for task in tasks if task.target is None]
        self._check_characters(decoded, texts)
        for task in decoded if self._watches_sentences else ():
            is_text = task.source.annotation is None
            if is_text and len(split_sentences(task.source.text, _LANGUAGE).sentences) > 1:
                self._watches_sentences = False
                _log.warning(
                    f"warning: line {task.source.line + 1} has several sentences, and a model may "
                    "leave some out: add --split-sentences LANG"
                )
                return

    def _check_characters(self, tasks: Sequence[Task], texts: Sequence[TextMember]) -> None:
        for name, model in self._models.items():
            first_lines: dict[str, int] = {}
            for task in tasks:
                text = task.source.text
                if self._named.issuperset(model.unknown_characters(text)):
                    continue
                for uncopied in filter(None, (member.source.uncopied for member in texts)):
                    text = uncopied(text)
                for character in model.unknown_characters(text):
                    first_lines.setdefault(character, task.source.line + 1)
            new = [character for character in first_lines if character not in self._named]
            self._named.update(new)
            if new:
                shown = ", ".join(map(repr, new[:_MOST_CHARACTERS_SHOWN]))
                if len(new) > _MOST_CHARACTERS_SHOWN:
                    shown += f" and {len(new) - _MOST_CHARACTERS_SHOWN} more"
                _log.warning(
                    f"warning: {name} cannot read {shown}, "
                    f"first in line {first_lines[new[0]]}: to keep such text, add the predictor "
                    "copy with --set copy.unknown=true"
                )
