"""The classes of UTF-8's bytes, for automata that read a character one byte at a time."""

CONTINUATION_BYTES = range(0x80, 0xC0)
# Entry n has the first bytes of the characters that have n continuation bytes.
FIRST_BYTES = range(0x80), range(0xC2, 0xE0), range(0xE0, 0xF0), range(0xF0, 0xF5)
# This has the number of continuation bytes after each byte that may start a character.
CONTINUATION_COUNTS = {
    byte: count for count, first_bytes in enumerate(FIRST_BYTES) for byte in first_bytes
}
