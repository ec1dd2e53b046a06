"""Users' own predictors: the simple base class, plug-ins, and the guard around them."""
