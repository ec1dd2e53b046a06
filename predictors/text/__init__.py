"""What the predictors of printed text share. Each kind makes automata for `Lattice`."""
