"""A file that one model reads in place of the input."""

from collections.abc import Sequence
from pathlib import Path

from wfstdec.core.protocol import Source
from wfstdec.errors import WfstdecError
from wfstdec.syntax.sentence_files import InputFormat, format_of, read_sentences, records, same_text
from wfstdec.syntax.sentences import Sentence
from wfstdec.text.files import read_lines


class SourceFile:
    """Holds a sentence for each input line.

    If the file `annotates` the input, it must spell the same text. Otherwise it may be in any
    language. If its name gives no format, it is read in the one that the model `needs`.
    """

    def __init__(self, path: Path, annotates: bool = False, needs: Sequence[str] = ()) -> None:
        self.path = path
        self.annotates = annotates
        self._format: InputFormat = format_of(path)
        if self._format == "text" and (needs or annotates):
            self._format = "ptb" if "tree" in needs else "conllu"
        is_text = self._format == "text"
        self.sentences = list(read_lines(path) if is_text else read_sentences(path, self._format))
        errors = [sentence.error for sentence in self.sentences if isinstance(sentence, Sentence)]
        if errors and all(errors):
            raise WfstdecError(f"{errors[0]}; no sentence of the file reads as {self._format}")
        # An error gives the line of the file on which a sentence starts.
        self._first_lines = []
        if annotates:
            self._first_lines = [record[0][0] for record in records(path, self._format)]

    def __getitem__(self, source: Source) -> str | Sentence:
        if source.line >= len(self.sentences):
            unit = "lines" if self._format == "text" else "sentences"
            raise WfstdecError(
                f"{self.path} has {len(self.sentences)} {unit}, and the input has more"
            )
        sentence = self.sentences[source.line]
        if isinstance(sentence, Sentence):
            if sentence.error:
                raise WfstdecError(sentence.error)
            if self.annotates and not same_text(sentence.text, source.text):
                raise WfstdecError(
                    f"{self.path}, line {self._first_lines[source.line]}: this annotates "
                    f"{sentence.text!r}, which is not the input's text"
                )
        return sentence
