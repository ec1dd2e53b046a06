"""Builds FSTs with pynini."""
