"""A cache of loaded models and files, so that none is loaded twice."""

import threading
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, TypeVar

Value = TypeVar("Value")


class LoadCache:
    """A decoder has one such cache, and shares it with the decoders that `replace` returns."""

    def __init__(self) -> None:
        self._values: dict[Hashable, tuple[object, Any]] = {}
        self._lock = threading.RLock()

    def get(self, key: object, make: Callable[[], Value]) -> Value:
        """Returns the key's value, which `make` builds the first time.

        The key may hold lists and dicts. An object such as an FST counts by its identity.
        """
        frozen = _frozen(key)
        with self._lock:
            if frozen not in self._values:
                # The key is kept alive, so that no other object can get the `id` of one in it.
                self._values[frozen] = key, make()
            return self._values[frozen][1]


def _frozen(key: object) -> Hashable:
    if isinstance(key, Mapping):
        return frozenset((name, _frozen(value)) for name, value in key.items())
    if isinstance(key, list | tuple):
        return tuple(map(_frozen, key))
    if key is None or isinstance(key, str | int | float | Path | frozenset):
        return type(key).__name__, key
    return object, id(key)
