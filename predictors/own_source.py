"""A file that one model reads in place of the input."""

from collections.abc import Sequence
from pathlib import Path

from wfstdec.core.protocol import Source
from wfstdec.errors import WfstdecError
from wfstdec.syntax.sentence_files import InputFormat, format_of, read_sentences, records, same_text
from wfstdec.syntax.sentences import Sentence
from wfstdec.text.files import read_lines


class OwnSource:
    """If it `annotates` the input, it must spell the same text. Otherwise it may be in any
    language. Where its name gives no format, it has the one that the model `needs`."""

    def __init__(self, path: Path, annotates: bool = False, needs: Sequence[str] = ()) -> None:
        self.path, self.annotates = path, annotates
        self._format: InputFormat = format_of(path)
        if self._format == "text" and (needs or annotates):
            self._format = "ptb" if "tree" in needs else "conllu"
        is_text = self._format == "text"
        self.sentences = list(read_lines(path) if is_text else read_sentences(path, self._format))
        errors = [each.error for each in self.sentences if isinstance(each, Sentence)]
        if errors and all(errors):
            raise WfstdecError(f"{errors[0]}; no sentence of the file reads as {self._format}")
        self._lines = [own[0][0] for own in records(path, self._format)] if annotates else []

    def __getitem__(self, source: Source) -> str | Sentence:
        if source.line >= len(self.sentences):
            unit = "lines" if self._format == "text" else "sentences"
            raise WfstdecError(
                f"{self.path} has {len(self.sentences)} {unit}, and the input has more"
            )
        found = self.sentences[source.line]
        if isinstance(found, Sentence):
            if found.error:
                raise WfstdecError(found.error)
            if self.annotates and not same_text(found.text, source.text):
                raise WfstdecError(
                    f"{self.path}, line {self._lines[source.line]}: this annotates "
                    f"{found.text!r}, which is not the input's text"
                )
        return found
