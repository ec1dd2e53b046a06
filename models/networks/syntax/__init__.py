"""Parts that bring syntax into either network. `docs/syntax.md` gives their equations."""
