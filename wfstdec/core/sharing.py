"""What has been loaded, so that it is not loaded again."""

import threading
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any, TypeVar

Value = TypeVar("Value")


class Shared:
    """A decoder has one, and shares it with all that `replace` makes of it."""

    def __init__(self) -> None:
        self._values: dict[Hashable, tuple[object, Any]] = {}
        self._lock = threading.RLock()

    def get(self, key: object, make: Callable[[], Value]) -> Value:
        """The key may hold lists and dicts. An object such as an FST counts by its identity."""
        frozen = _frozen(key)
        with self._lock:
            if frozen not in self._values:
                # Holding the key keeps the identities in it from being used again.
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
