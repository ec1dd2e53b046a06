"""SentencePiece models."""

import io
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import sentencepiece

from wfstdec.errors import WfstdecError
from wfstdec.text.vocabulary import WORD_START, Vocabulary, piece_spelling

# In the text that subwords are learnt from, this parts two words that have no space between them.
BOUNDARY = "\t"
_MAX_LEARNING_SENTENCES = 2_000_000
# This is the protocol buffer `normalizer_spec { add_dummy_prefix: false }`. Appended to a model, it
# overrides that one field, which not every version of SentencePiece has a method for.
_NO_DUMMY_PREFIX = b"\x1a\x02\x18\x00"


class Subwords:
    """A SentencePiece model, kept with the bytes of its file."""

    def __init__(self, serialised: bytes) -> None:
        self.serialised = serialised
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.load_from_serialized_proto(serialised)

    @classmethod
    def load(cls, path: Path) -> "Subwords":
        try:
            subwords = cls(path.read_bytes())
        except OSError as error:
            raise WfstdecError(f"cannot read {path}: {error.strerror}") from None
        except RuntimeError:
            raise WfstdecError(f"{path} is not a SentencePiece model") from None
        if subwords._processor.eos_id() < 0:
            raise WfstdecError(f"{path} has no end-of-sentence piece")
        return subwords

    @classmethod
    def learn(cls, sentences: Iterable[str], size: int, *, normalise: bool) -> "Subwords":
        """Learns at most `size` BPE pieces, every character among them. `normalise` is NFKC.

        Without it, no piece spans a `BOUNDARY`.
        """
        model = io.BytesIO()
        sentencepiece.set_random_generator_seed(1)
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(sentences),
                model_writer=model,
                model_type="bpe",
                vocab_size=size,
                hard_vocab_limit=False,
                character_coverage=1.0,
                normalization_rule_name="nmt_nfkc" if normalise else "identity",
                pretokenization_delimiter=BOUNDARY,
                input_sentence_size=_MAX_LEARNING_SENTENCES,
                unk_id=0,
                eos_id=1,
                bos_id=-1,
                num_threads=1,
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            reason = str(error).rpartition("] ")[2].strip()
            if needed := re.search(r"required_chars\. \d+ vs (\d+)", reason):
                reason = f"the text's characters and the 2 special pieces need {needed[1]}"
            raise WfstdecError(f"cannot learn {size} subwords: {reason or 'no text'}") from None
        return cls(model.getvalue())

    @cached_property
    def vocabulary(self) -> Vocabulary:
        model = self._processor
        pieces = tuple(model.id_to_piece(index) for index in range(len(model)))
        # Byte pieces spell nothing, so that no output can be half a character or a line break.
        spellings = tuple(
            b""
            if model.is_control(index) or model.is_unknown(index) or model.is_byte(index)
            else piece_spelling(piece)
            for index, piece in enumerate(pieces)
        )
        has_space = model.normalize("a").startswith(WORD_START)
        return Vocabulary(
            pieces, spellings, model.eos_id(), model.unk_id(), leading_space=has_space
        )

    def encode(self, text: str) -> list[int]:
        return self._processor.encode(text)

    def encode_attached(self, word: str) -> list[int]:
        """Splits a word that has no space before it, so that its first piece spells none."""
        return self._without_leading_space.encode(word)

    @cached_property
    def _without_leading_space(self) -> sentencepiece.SentencePieceProcessor:
        return sentencepiece.SentencePieceProcessor(model_proto=self.serialised + _NO_DUMMY_PREFIX)
