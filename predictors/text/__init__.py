"""What the predictors of printed text share, such as `fst`, `regex`, `terms` and `ban`.

Each kind (listed in `kinds`) is a `TextSource`, which makes automata over bytes for each line.
Start with `source`, and then read the two predictors that run those automata on a model's tokens:

- `tabulated` runs those that have transition tables, on the device, through `table_set`.
- `lattice` runs all others, on the host, and builds their states as a search reaches them.

`token_tries` and `stand_ins` give the tokens as text. The other modules read users' input.
"""
