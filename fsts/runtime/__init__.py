"""FSTs in the forms that a search walks: arc tables and lazy automata."""
