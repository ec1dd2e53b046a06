"""What the labels on one side of a user's FST spell."""

import re
import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import pynini

from wfstdec.errors import WfstdecError
from wfstdec.fsts.io.text_format import EPSILONS
from wfstdec.text.vocabulary import WORD_START, Vocabulary

LabelKind = Literal["bytes", "utf8", "words", "pieces"]

IGNORED = (*EPSILONS, "<s>", "</s>", "!NULL", "!SENT_START", "!SENT_END")
# Kaldi's back-off symbol, HFST's epsilons, and HTK's other ends. In our own tables they are text.
_FOREIGN_IGNORED = ("#0", "@0@", "@_EPSILON_SYMBOL_@", "!ENTER", "!EXIT")
# Thrax and old versions of pynini give these tables to labels that are not symbols at all.
_KIND_OF_TABLE: dict[str, LabelKind] = {"**Byte symbols": "bytes", "**UTF8 symbols": "utf8"}
# The name of the tables in lattices that wfstdec writes. It holds the format's version.
PIECES_TABLE = "wfstdec.pieces.v1"
_BYTE = re.compile(rb"<0x([0-9A-F]{2})>")
_SPACES = bytes.maketrans(b"\t\n\r\v\f", b"     ")
_SPACE_SYMBOLS = ("<space>", "<SPACE>", " ")
_HFST_SPACE = "@_SPACE_@"
# GPT-2's pieces show a byte as itself if it prints, and the others as the characters from U+0100.
_PRINTING_BYTES = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_OTHER_BYTES = [byte for byte in range(256) if byte not in _PRINTING_BYTES]
_BYTE_OF = {chr(byte): byte for byte in _PRINTING_BYTES}
_BYTE_OF |= {chr(code): byte for code, byte in enumerate(_OTHER_BYTES, 0x100)}
_BYTE_LEVEL_SPACE = "Ġ"


@dataclass(frozen=True)
class Labels:
    """Maps each label to the bytes that it prints, which are its *spelling*.

    A word is spelled with a space before it. A piece that `model` has is spelled as in that model.
    """

    kind: LabelKind
    table: pynini.SymbolTable | None = None
    ignored: Collection[str] = IGNORED
    model: Vocabulary | None = None
    tidy: bool = False  # Every kind of white space is spelled as a space.
    is_foreign: bool = False  # The table is not one that wfstdec wrote.

    @classmethod
    def of(
        cls,
        table: pynini.SymbolTable | None,
        kind: LabelKind | None = None,
        ignored: Collection[str] = (),
        model: Vocabulary | None = None,
        tidy: bool = False,
    ) -> Self:
        if kind in ("words", "pieces") and table is None:
            raise WfstdecError(f"its labels are {kind}, and it has no symbols: set the key symbols")
        name = _name(table)
        if name.startswith("wfstdec.pieces.") and name != PIECES_TABLE:
            raise WfstdecError(f"its format is {name}: it needs a later wfstdec")
        # A table of our own escapes whatever looks like a special symbol.
        if name == PIECES_TABLE:
            return cls(kind or "pieces", table, {*IGNORED, *ignored}, None, tidy)
        ignored = {*IGNORED, *_FOREIGN_IGNORED, *ignored}
        return cls(kind or _evident_kind(table), table, ignored, model, tidy, is_foreign=True)

    @property
    def are_symbols(self) -> bool:
        return self.kind in ("words", "pieces")

    def spellings(self, labels: Iterable[int]) -> dict[int, bytes]:
        """Maps these labels, and always epsilon too, to their spellings."""
        spellings = {label: self._spelling(label) for label in labels if label}
        if self.tidy or self.are_symbols:
            spellings = {label: text.translate(_SPACES) for label, text in spellings.items()}
        return {0: b""} | spellings

    def _spelling(self, label: int) -> bytes:
        if self.are_symbols:
            return self._symbol_spelling(label)
        is_named = self.table is not None and label > 0xFF and self.table.member(label)
        if str(label) in self.ignored or (is_named and self._symbol(label) in self.ignored):
            return b""
        if self.kind == "bytes" and label < 256:
            return bytes([label])
        if self.kind == "utf8" and label <= sys.maxunicode and not 0xD800 <= label < 0xE000:
            return chr(label).encode()
        raise WfstdecError(
            f"unknown symbol: label {label} is no {'byte' if self.kind == 'bytes' else 'character'}"
            ". Set the key labels, symbols or ignore; in pynini, escape text that has brackets"
        )

    def _symbol(self, label: int) -> str:
        assert self.table is not None
        if not self.table.member(label):
            raise WfstdecError(f"unknown symbol: label {label} is not in the symbol table")
        try:
            return self.table.find(label)
        except UnicodeDecodeError:
            raise WfstdecError(f"the symbol of label {label} is not valid UTF-8") from None

    @cached_property
    def _is_byte_level(self) -> bool:
        """Whether its pieces are like GPT-2's, and the model's are not."""
        if not self.is_foreign or (self.model and _BYTE_LEVEL_SPACE in self.model.ids):
            return False
        return any(symbol.startswith(_BYTE_LEVEL_SPACE) for symbol in _symbols(self.table))

    def _symbol_spelling(self, label: int) -> bytes:
        symbol = self._symbol(label)
        if symbol in self.ignored:
            return b""
        if self.kind == "words":
            return f" {symbol}".encode()
        if symbol in _SPACE_SYMBOLS or (self.is_foreign and symbol == _HFST_SPACE):
            return b" "
        if self._is_byte_level:
            return b"".join(bytes([_BYTE_OF[c]]) if c in _BYTE_OF else c.encode() for c in symbol)
        if self.model and symbol in self.model.ids and self.model.ids[symbol] != self.model.unk:
            return self.model.spellings[self.model.ids[symbol]]
        return _BYTE.sub(lambda m: bytes([int(m[1], 16)]), symbol.replace(WORD_START, " ").encode())


def piece_symbol(spelling: bytes) -> str:
    """A symbol with no white space in it, which `pieces` labels read back as `spelling`."""
    text = spelling.decode(errors="surrogateescape")
    is_special = text in (*IGNORED, *_SPACE_SYMBOLS[:2]) or bool(_BYTE.search(spelling))

    def escaped(character: str) -> str:
        is_plain = character.isprintable() and character != WORD_START
        if is_plain and not (is_special and character in "<!"):
            return character.replace(" ", WORD_START)
        return "".join(f"<0x{byte:02X}>" for byte in character.encode(errors="surrogateescape"))

    return "".join(map(escaped, text))


def _name(table: pynini.SymbolTable | None) -> str:
    """A table's name is usually a path, which need not be UTF-8."""
    try:
        return table.name() if table else ""
    except UnicodeDecodeError:
        return ""


def _symbols(table: pynini.SymbolTable | None) -> list[str]:
    try:
        return [symbol for _, symbol in table or ()]
    except UnicodeDecodeError:
        raise WfstdecError("its symbols are not valid UTF-8") from None


def names_symbols(table: pynini.SymbolTable | None) -> bool:
    """Whether the table lists words or pieces, and not the names of bytes or characters."""
    return table is not None and _name(table) not in _KIND_OF_TABLE


def _evident_kind(table: pynini.SymbolTable | None) -> LabelKind:
    if not names_symbols(table):
        return _KIND_OF_TABLE.get(_name(table), "bytes")
    spaces = (*_SPACE_SYMBOLS, _HFST_SPACE, "<0x20>")
    starts = WORD_START, _BYTE_LEVEL_SPACE
    marks_spaces = any(symbol.startswith(starts) or symbol in spaces for symbol in _symbols(table))
    return "pieces" if marks_spaces else "words"
