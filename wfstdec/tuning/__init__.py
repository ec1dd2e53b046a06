"""Tunes weights and penalties on a dev set, by rescoring merged n-best lists and decoding again.

`features` takes a hypothesis's score apart, `pool` rescores the merged lists, `space` says what may
change, `optimiser` proposes settings, and `tuner` decodes them. `files` serves the command.
Start at `Tuner.run`.
"""

from wfstdec.tuning.files import config_text
from wfstdec.tuning.tuner import Round, Tuning, TuningOptions, tune

__all__ = ["Round", "Tuning", "TuningOptions", "config_text", "tune"]
