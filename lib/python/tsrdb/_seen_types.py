"""Remembers the types that metadata was read with, so that saving it again changes none.

A Python int does not say that it was a u32, which llama.cpp insists on. A subclass could, but yaml.safe_dump and
torch.load accept only the exact built-in types. So the values stay plain, and their types are kept here, by key.
"""

_NUMBERS_PER_KEY = 4096  # Each of a million tensors may have its own value for a key.

_latest: dict[tuple[str, type], int] = {}
_numbers: dict[str, dict[str, int]] = {}  # By repr, which tells 1 from 1.0 and finds a NaN.


def note(key: str, value: object, kind: int) -> None:
    if type(value) in (int, float, list):
        _latest[key, type(value)] = kind
    if type(value) in (int, float):
        seen = _numbers.setdefault(key, {})
        if len(seen) >= _NUMBERS_PER_KEY:
            seen.clear()
        seen[repr(value)] = kind


def recall(key: str, value: object) -> int | None:
    """The type that this number was read with under this key, or else that of the last int, float or list there."""
    latest = _latest.get((key, type(value)))
    return _numbers[key].get(repr(value), latest) if latest and type(value) is not list else latest
