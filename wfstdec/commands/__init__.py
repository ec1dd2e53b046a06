"""What the commands do with files. Their flags are in `cli`."""
