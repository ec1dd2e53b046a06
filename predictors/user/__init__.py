"""Support for users' own predictors.

Start with `prefix_predictor.py`, the simple base class. `plugins.py` finds the predictor that a
SPEC names, and `guarded.py` wraps it, to check what it returns and to report its faults by name.
"""
