"""The tokens that a predictor scores, and the text that they spell."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from wfstdec.errors import WfstdecError

WORD_START = "▁"


@dataclass(frozen=True)
class Vocabulary:
    """Token names and their UTF-8 spellings, by id.

    A token that starts a word spells a leading space. Non-terminals spell nothing. Nor do `eos`,
    `unk` and other control tokens, of which a search only ever outputs `eos`.

    `leading_space` says whether the first word of a text has that space too; None allows both.
    `splits_punctuation` marks a tokenizer that makes a word of each punctuation mark.
    """

    tokens: tuple[str, ...]
    spellings: tuple[bytes, ...]
    eos: int
    unk: int | None = None
    nonterminals: frozenset[int] = frozenset()
    leading_space: bool | None = None
    splits_punctuation: bool = False

    def __post_init__(self) -> None:
        for name in ("tokens", "spellings"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if len(self.spellings) != len(self) or not all(type(s) is bytes for s in self.spellings):
            raise WfstdecError("a vocabulary needs a spelling, in bytes, for each token")
        if len(self.ids) < len(self):
            twice = next(name for index, name in enumerate(self.tokens) if self.ids[name] != index)
            raise WfstdecError(f"a vocabulary lists {twice!r} twice: list each token once")
        for token in (self.eos, *([] if self.unk is None else [self.unk]), *self.nonterminals):
            if not 0 <= token < len(self) or self.spellings[token]:
                raise WfstdecError(
                    f"a vocabulary's special id {token} must exist and spell nothing"
                )

    @classmethod
    def of_pieces(cls, pieces: Sequence[str], nonterminals: Sequence[str] = ()) -> "Vocabulary":
        """`<unk>`, `</s>`, then pieces in which `▁` starts a word, then the non-terminals."""
        spellings = (b"", b"", *map(piece_spelling, pieces))
        subwords = cls(("<unk>", "</s>", *pieces), spellings, eos=1, unk=0, leading_space=True)
        return subwords.with_nonterminals(nonterminals)

    @classmethod
    def of_words(cls, words: Sequence[str]) -> "Vocabulary":
        """`<unk>`, `</s>`, then whole words."""
        spellings = (b"", b"", *(f" {word}".encode() for word in words))
        return cls(("<unk>", "</s>", *words), spellings, eos=1, unk=0, leading_space=True)

    @classmethod
    def of_characters(cls, characters: Iterable[str]) -> "Vocabulary":
        """`<unk>`, `</s>`, then characters or other literal strings, the space among them."""
        tokens = ("<unk>", "</s>", *characters)
        spellings = (b"", b"", *map(str.encode, tokens[2:]))
        return cls(tokens, spellings, eos=1, unk=0, leading_space=False)

    def without_nonterminals(self) -> "Vocabulary":
        """The same ids, of which the non-terminals are now unused."""
        return replace(self, nonterminals=frozenset())

    def with_nonterminals(self, names: Sequence[str]) -> "Vocabulary":
        """Appends non-terminals. A piece that has the name of one gains a backslash."""
        reserved, taken = set(names), {*names, *self.tokens}
        tokens = list(self.tokens)
        for index, token in enumerate(tokens):
            if token in reserved:
                while tokens[index] in taken:
                    tokens[index] = "\\" + tokens[index]
                taken.add(tokens[index])
        added = frozenset(range(len(self), len(self) + len(names)))
        spellings = self.spellings + (b"",) * len(names)
        return replace(
            self,
            tokens=(*tokens, *names),
            spellings=spellings,
            nonterminals=self.nonterminals | added,
        )

    def __len__(self) -> int:
        return len(self.tokens)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self)} tokens, {len(self.nonterminals)} non-terminals)"

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.tokens)}

    def text(self, ids: Iterable[int]) -> str:
        """The printed sentence, with single spaces between its words."""
        return printed_text(self.spellings[index] for index in ids)


def printed_text(spellings: Iterable[bytes]) -> str:
    return b" ".join(b"".join(spellings).split()).decode(errors="replace")


def piece_spelling(piece: str) -> bytes:
    return piece.replace(WORD_START, " ").encode()


BYTES = Vocabulary(
    tokens=(*(f"<0x{byte:02X}>" for byte in range(256)), "</s>"),
    spellings=(*(bytes([byte]) for byte in range(256)), b""),
    eos=256,
)
