"""The PyTorch modules that the trainer trains."""
