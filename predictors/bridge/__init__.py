"""Turns a predictor of one representation into a predictor of another. Start with `joining`."""
