"""Builds FSTs with pynini. Start with `bridges.transducer`, which joins two vocabularies.

| Job | Modules |
|---|---|
| Tokens to text, and back | `spelling`, `generation`, `styles`, and `mappings` for a user's own |
| Regular expressions | `patterns`, with `character_sets`, `anchors`, `determinising` and `utf8` |
| Lists, tables and n-gram models | `lexicons`, `backoff` |
| Running a user's FST on text | `rewriting`, `printed_text`, `printable`, `user_morphology` |
| The lattice of a search | `explored` |

Bytes have two numberings. In *pynini's bytes*, which users' FSTs have, a label is the byte's value,
so NUL has none. The transducers between vocabularies add 1 to it: see `arcs`.
"""
