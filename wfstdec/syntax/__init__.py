"""Trees, their linear forms, and annotated sentences."""
