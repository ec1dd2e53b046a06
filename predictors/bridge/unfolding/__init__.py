"""Turns an ensemble, with its bridges, into the single paths that exact search expands."""
