"""Neural models, from a recipe to the form that a search runs.

`recipe.py` and `shapes.py` say what to train, `networks/` has the networks, and `training/` trains
them. `folder.py` stores the result: start there. `inference/` repacks a network for decoding, and
`pretrained/` does the same for Hugging Face checkpoints. `configs/` and `demo/` hold the bundled
recipes and models.
"""
