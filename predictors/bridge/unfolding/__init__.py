"""Turns an ensemble, with its bridges, into the single paths that exact search expands.

`core/unfolded.py` has the interface. Start with `assembly.py`, which builds a tree of the parts in
`sums.py` (predictors of one vocabulary) and `bridges.py` (paths through a transducer).
"""
