"""FSTs in the forms that a search walks. Their weights are scores, and not costs.

`arc_table`, which `compiling` builds, is a transducer between two vocabularies.

A constraint on the text is one of the lazy `automata/`. Start with `automata/base.py`. If it is
small enough, `tabulating` gives it a dense `byte_table`, with help from `phrase_tables` and
`marks`. `cascade` and `within_text` run users' transducers on a line, and `exporting` writes a
line's constraints as one FST.
"""
