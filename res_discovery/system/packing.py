"""Turns data into bytes and back, so that records keep their types in a pipe or a cache.

It takes what `marshal` takes, and named tuples. `pickle` would take too long to import.
"""

import marshal
import sys

from .hints import Any


def pack(value: object) -> bytes:
    """Return the bytes for `value`. Raises ValueError if it is not plain data."""
    return marshal.dumps(_flatten(value))


def unpack(data: bytes) -> Any:
    """Return what `pack` was given. The bytes must come from this same build."""
    return _restore(marshal.loads(data))


def _flatten(value: Any) -> Any:
    try:
        return marshal.dumps(value)
    except ValueError:  # It is a record, or it holds one.
        pass
    kind = type(value)
    if kind is list:
        return [_flatten(item) for item in value]
    if kind is dict:
        return {key: _flatten(item) for key, item in value.items()}
    if kind is tuple:
        return kind.__module__, kind.__name__, [_flatten(list(value))]
    if isinstance(value, dict):
        return kind.__module__, kind.__name__, [_flatten(dict(value))]
    if hasattr(value, "_fields"):
        return kind.__module__, kind.__name__, [_flatten(field) for field in value]
    raise ValueError(f"a {kind.__name__} is not plain data")


def _restore(flat: Any) -> Any:
    if isinstance(flat, bytes):
        return marshal.loads(flat)
    if isinstance(flat, list):
        return [_restore(item) for item in flat]
    if isinstance(flat, dict):
        return {key: _restore(item) for key, item in flat.items()}
    module, class_name, fields = flat
    if module not in sys.modules:  # Only the helper process has needed it so far.
        __import__(module)
    return getattr(sys.modules[module], class_name)(*_restore(fields))
