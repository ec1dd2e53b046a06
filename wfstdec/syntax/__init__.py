"""Trees, derivations and annotated sentences. Nothing here knows a model or a search.

Start with `trees.py`, then `linearise.py`, which writes a tree in each of the paper's forms.
`delinearise.py`, `derivations.py` and `rules.py` read those back, and `grammar.py` says which
sequences are valid. `representation.py` turns them into a model's token ids, with `spacing.py` for
detokenised text, and `output_trees.py` goes from a model's tokens to a tree. `sentences.py` and
`sentence_files.py` hold and read parses, and `projection.py` makes phrases of dependencies.
"""
