"""Translates SGNMT's flags into our predictors and searches, for `wfstdec sgnmt`.

Start at `job`, which runs the rest in this order:

- `arguments` reads the command line into `flags`, and `refusals` names what is not supported.
- `assembly` makes one of the `factories` for each entry of `--predictors`. The predictors are the
  `automata` in `lattices`, `references` and `features`, and the neural `models`. Most `wrappers`
  put one behind a transducer.
- `combination` sums the predictors under SGNMT's rule for `candidates`.
- `searching` runs the decoder, and `outputs` writes its results.

Tokens are SGNMT's integer ids throughout, and a `line` is a 0-based sentence number.
"""
