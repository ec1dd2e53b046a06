"""Reruns published experiments: trains their models, decodes, and writes their tables."""
