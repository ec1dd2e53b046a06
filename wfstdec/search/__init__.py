"""The searches. They know predictors only through the interfaces in `core`.

Start with `beam`, the loop of beam search, and `policy`, the interface through which that loop
chooses its hypotheses. `plain` is the usual policy, and the others are:

- `constrained` for terms, bans, patterns and rewards, and `push_forward` for lattices. Both are
  built on `guided`.
- `sampling`, which draws outputs at random.
- `slot_keeping`, which searches as SGNMT does.

`best_first` is the exact A* search, and `forced` scores outputs that are given.
"""
