"""`decode` and `score` over files: in order, resumable, and shared among processes."""
