"""Reads, writes and draws FSTs."""
