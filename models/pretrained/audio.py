"""Reads an audio file as one channel at a model's rate."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from wfstdec.errors import WfstdecError


def check_audio(path: Path, limit: float) -> None:
    """Finds a file's faults before it joins a batch. The `limit` is in seconds."""
    with _opened(path) as file:
        rate = file.samplerate
        seconds = file.frames / rate
    if seconds > limit:
        raise WfstdecError(
            f"{path} lasts {seconds:.1f} s, and the model hears {limit:g} s: cut it into clips"
        )
    if not seconds:
        raise WfstdecError(f"{path} has no sound in it")
    # The header does not show that a file is cut short, or holds NaN.
    read_audio(path, rate)


def read_audio(path: Path, rate: int) -> np.ndarray:
    with _opened(path) as file:
        samples = file.read(dtype="float32", always_2d=True).mean(1)
        file_rate = file.samplerate
    if not np.isfinite(samples).all():
        raise WfstdecError(f"{path} has samples that are not numbers")
    return samples if file_rate == rate else soxr.resample(samples, file_rate, rate)


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    try:
        # A descriptor has no name, so the content alone decides the format.
        with path.open("rb") as stream, soundfile.SoundFile(os.dup(stream.fileno())) as file:
            yield file
    except OSError as error:
        raise WfstdecError(f"cannot read {path}: {error.strerror}") from None
    except soundfile.LibsndfileError as error:
        reason = error.error_string.rstrip(".")
        raise WfstdecError(
            f"cannot read {path} as audio ({reason}): give a whole file of WAV, FLAC, Ogg or MP3"
        ) from None
