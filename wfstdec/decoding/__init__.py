"""`Decoder`: loads predictors, bridges them, and searches in batches. Start with `decoder`."""
