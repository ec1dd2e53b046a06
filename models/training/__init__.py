"""The trainer. Start with `trainer`."""
