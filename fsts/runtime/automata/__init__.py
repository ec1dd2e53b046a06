"""Deterministic automata over the bytes of the printed text, built as far as a search goes."""
