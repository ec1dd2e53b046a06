"""Starts a decoding command quickly."""

import gc
import importlib
import sys


def import_decoder() -> None:
    """Hides what the import makes from the garbage collector.

    Those objects live until the end. The collector would scan them all several times before the
    first translation, and again at exit, which takes most of a second.
    """
    if "torch" in sys.modules:
        # Another program has called the command, and its objects are not ours to keep.
        return
    gc.disable()
    try:
        importlib.import_module("wfstdec.decoding.decoder")
    finally:
        gc.freeze()
        gc.enable()
