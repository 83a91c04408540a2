"""The last step of loading: the classes of a template, or plain values in their place, and JAX arrays.

A stored class name only ever picks among the classes that the template holds: nothing is imported by it.
"""

import copy
import dataclasses
import enum
import sys
import typing
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from tsrdb import _classes
from tsrdb._structure import HostArray, Instance, Path, describe, map_items

_PLAIN_MAPPINGS = (dict, OrderedDict, Counter)
_SEQUENCES = (list, tuple, deque)
_IMPORTED_OBJECT = {"class", "args", "state"}


def _kind_of(template: Any) -> type:
    """A class may stand for its objects."""
    return template if isinstance(template, type) else type(template)


def _is_own(template: Any) -> bool:
    kind = _kind_of(template)
    if template is None or kind in _PLAIN_MAPPINGS or issubclass(kind, np.generic) or kind.__module__ == "torch":
        return False
    return (
        issubclass(kind, enum.Enum)
        or dataclasses.is_dataclass(kind)
        or _classes.base_of(kind) is not None
        or isinstance(template, Mapping)
        or _classes.pytree_children(template) is not None
    )


def _is_jax_leaf(template: Any) -> bool:
    if template is None or "jax" not in sys.modules:
        return False
    from tsrdb import _jax

    return _jax.is_leaf(template)


def _parts_of(template: Any) -> Mapping[Any, Any]:
    """The templates of its items, by key, field or position."""
    if isinstance(template, Mapping):
        return template
    if isinstance(template, _SEQUENCES):
        return dict(enumerate(template))
    if isinstance(template, _classes.NAMESPACES):
        return vars(template)
    children = _classes.pytree_children(template)
    return _classes.fields_of(template) if _classes.goes_by_fields(template, children) else children or {}


def _mentioned_by(template: Any) -> Iterator[Any]:
    """Its items and keys, or for a class, those that its annotations name."""
    yield from typing.get_args(template)
    if isinstance(template, type):
        if dataclasses.is_dataclass(template) or _classes.is_named_tuple(template):
            with suppress(NameError, TypeError):  # An annotation may name what only a type checker sees.
                yield from typing.get_type_hints(template).values()
        return
    yield from template if isinstance(template, Mapping | set | frozenset) else ()
    yield from _parts_of(template).values()
    if _is_own(template):
        yield from _classes.attributes_of(template).values()
        yield type(template)


def _own_classes(root: Any) -> dict[str, Any]:
    """Each class in a template, by its full name and by its bare one. A pytree is given by an object of it."""
    found: dict[str, Any] = {}
    seen = {id(root): root}  # Holds them, so that no id is used twice.
    pending = [root]
    while pending:
        template = pending.pop()
        if _is_own(template):
            kind = _kind_of(template)
            is_pytree = _classes.pytree_children(template) is not None
            for name in (_classes.name_of(kind), kind.__name__):
                if is_pytree or name not in found:
                    found[name] = template if is_pytree else kind
        for part in _mentioned_by(template):
            if id(part) not in seen:
                seen[id(part)] = part
                pending.append(part)
    return found


def _misfit(path: Path, reason: str) -> ValueError:
    return ValueError(f"the template does not fit {describe(path)}: {reason}")


def _check_names(path: Path, kind: type, saved: Any, needed: Any, allowed: Any) -> None:
    if missing := [name for name in needed if name not in saved]:
        raise _misfit(path, f"its {kind.__name__} has {', '.join(map(repr, missing))}, which was not saved")
    if extra := [name for name in saved if name not in allowed]:
        raise _misfit(path, f"its {kind.__name__} has no place for the saved {', '.join(map(repr, extra))}")


def _expect(path: Path, kind: type, value: Any, base: type) -> None:
    if not isinstance(value, base):
        found = "array" if isinstance(value, HostArray) else type(value).__name__
        raise _misfit(path, f"expected a {base.__name__} for its {kind.__name__}, found {found}")


def _from_import(record: dict[str, Any], kind: type) -> Instance:
    """An imported pickle's object has its fields in its state, and anything else in its arguments."""
    if dataclasses.is_dataclass(kind):
        return Instance(record["class"], record["state"])
    arguments = tuple(record["args"])
    return Instance(record["class"], arguments[0] if arguments and not _classes.is_named_tuple(kind) else arguments)


class Finisher:
    """Replaces each Instance and HostArray of a decoded state. `device` is where JAX arrays go, unless None."""

    def __init__(self, template: Any = None, device: Any = None) -> None:
        self._template, self._device = template, device
        self._known = _own_classes(template)
        self._placed: dict[tuple[Any, ...], tuple[Any, Any]] = {}  # So that tied arrays stay one.
        self._depth_in_own = 0

    def finish(self, state: Any) -> Any:
        return self._value(state, self._template, ())

    def plain(self, value: Any) -> Any:
        """For a part that no template leads to."""
        return self._value(value, None, ())

    def _value(self, value: Any, template: Any, path: Path) -> Any:
        if isinstance(value, HostArray) or (type(value) is np.ndarray and _is_jax_leaf(template)):
            return self._array(value if isinstance(value, HostArray) else HostArray(value), template, path)
        if isinstance(value, Instance):
            template = self._template_for(value, template, path)
        if value is not None and _is_own(template):
            self._depth_in_own += 1
            made = self._own(value if isinstance(value, Instance) else Instance("", value), template, path)
            self._depth_in_own -= 1
            return made
        if isinstance(value, Instance):
            value = value.value | value.attributes if type(value.value) is dict else value.value
        self._check_container(value, template, path)
        return self._items(value, template, path)

    def _template_for(self, saved: Instance, template: Any, path: Path) -> Any:
        """The one in its place, unless the template has the very class elsewhere."""
        bare = saved.name.rpartition(".")[2]
        if _is_own(template) and _kind_of(template).__name__ == bare:
            return template
        template = self._known.get(saved.name, self._known.get(bare, template))
        if template is None and self._depth_in_own:
            raise _misfit(path, f"it has no {saved.name}, neither there nor anywhere else")
        return template

    # ---- Standard containers ----

    def _check_container(self, value: Any, template: Any, path: Path) -> None:
        kind = type(template)
        if value is None or kind not in (*_PLAIN_MAPPINGS, list, tuple) or not template:
            return
        if kind in _PLAIN_MAPPINGS:
            _expect(path, kind, value, dict)
            _check_names(path, kind, value, [key for key in template if type(key) in (str, int)], value)
        elif not isinstance(value, _SEQUENCES):
            _expect(path, kind, value, kind)
        elif kind is tuple and len(value) != len(template) and any(map(_is_own, template)):
            raise _misfit(path, f"its tuple has {len(template)} items, and the saved one {len(value)}")

    def _items(self, value: Any, template: Any, path: Path) -> Any:
        parts = _parts_of(template)

        def item(place: Any, old: Any) -> Any:
            return self._value(old, parts.get(place), (*path, place))

        return map_items(value, item, lambda old: self._key(old, path))

    def _key(self, value: Any, path: Path) -> Any:
        return _hashable(self._value(value, None, path))

    def _array(self, host: HostArray, template: Any, path: Path) -> Any:
        if not host.wanted and not _is_jax_leaf(template):
            return host.array
        from tsrdb import _jax

        place, impl = _jax.placement(self._device), host.key_impl
        if _is_jax_leaf(template):
            place = _jax.sharding_of(template) if place is None else place
            impl = _jax.key_impl(template) if impl is None and _jax.is_key(template) else impl
        same = (id(host.array), place, host.weak, impl)
        if same not in self._placed:
            try:
                self._placed[same] = host, _jax.from_host(host.array, place, host.weak, impl)
            except (TypeError, ValueError) as error:
                raise ValueError(f"cannot make a JAX array of {describe(path)}: {error}") from error
        return self._placed[same][1]

    # ---- The template's own classes ----

    def _own(self, saved: Instance, template: Any, path: Path) -> Any:
        kind = _kind_of(template)
        parts = _parts_of(template)
        if type(saved.value) is dict and saved.value.keys() == _IMPORTED_OBJECT != parts.keys() and not saved.name:
            saved = _from_import(saved.value, kind)
        if issubclass(kind, enum.Enum):
            return self._enum(saved, kind, path)
        children = _classes.pytree_children(template)
        if isinstance(template, Mapping):
            return self._mapping(saved, template, children, path)
        if _classes.is_named_tuple(kind):
            made = self._named_tuple(saved, template, path)
        elif dataclasses.is_dataclass(kind) and (template is kind or _classes.goes_by_fields(template, children)):
            made = self._dataclass(saved, template, children, path)
        elif children is not None:
            made = self._pytree(saved, template, children, path)
        else:
            base = _classes.base_of(kind)
            assert base
            _expect(path, kind, saved.value, base)
            made = _classes.from_base(kind, base, self._items(saved.value, template, path))
        attributes = {} if template is kind else _classes.attributes_of(template)
        return _classes.with_attributes(made, self._items(saved.attributes, attributes, path))

    def _enum(self, saved: Instance, kind: type[enum.Enum], path: Path) -> Any:
        """Goes by name, since a member that is added before others changes their automatic values."""
        if saved.member is not None and saved.member in kind.__members__:
            return kind[saved.member]
        value = self._value(saved.value, None, path)
        if saved.member is None or issubclass(kind, enum.Flag):
            with suppress(ValueError):
                return kind(value)
        raise _misfit(path, f"its {kind.__name__} has no member {saved.member or value!r}")

    def _named_tuple(self, saved: Instance, template: Any, path: Path) -> Any:
        kind, fields, items = _kind_of(template), template._fields, saved.value
        if not isinstance(items, dict):
            _expect(path, kind, items, list if isinstance(items, list) else tuple)
            names = saved.fields or [*fields, *range(len(fields), len(items))]
            items = dict(zip(names, items, strict=False))
        _check_names(path, kind, items, fields, fields)
        items = self._items(items, None if template is kind else dict(zip(fields, template, strict=True)), path)
        return tuple.__new__(kind, [items[name] for name in fields])

    def _dataclass(self, saved: Instance, template: Any, children: Mapping[Any, Any] | None, path: Path) -> Any:
        """As with pickle, neither __init__ nor __post_init__ runs again."""
        kind, fields = _kind_of(template), dataclasses.fields(template)
        _expect(path, kind, saved.value, dict)
        needed = [field.name for field in fields if field.init] if children is None else children
        extras = () if template is kind else _classes.attributes_of(template)
        _check_names(path, kind, saved.value, needed, {*extras, *(field.name for field in fields)})
        made = object.__new__(kind) if children is None else copy.copy(template)
        return _classes.with_attributes(made, self._items(saved.value, template, path))

    def _pytree(self, saved: Instance, template: Any, children: Mapping[Any, Any], path: Path) -> Any:
        from tsrdb import _jax

        _expect(path, type(template), saved.value, dict)
        _check_names(path, type(template), saved.value, children, children)
        items = self._items(saved.value, children, path)
        return _jax.with_children(template, [items[key] for key in children])

    def _mapping(self, saved: Instance, template: Any, children: Mapping[Any, Any] | None, path: Path) -> Any:
        _expect(path, type(template), saved.value, dict)
        if children is not None and not isinstance(template, dict) and children.keys() == template.keys():
            return self._pytree(saved, template, children, path)
        return _classes.mapping_like(template, self._items(saved.value, template, path))


def _hashable(value: Any) -> Any:
    """A frozen dataclass that was a key, and is left plain, becomes the tuple of its fields."""
    if type(value) in (dict, tuple):
        return tuple(map(_hashable, value.values() if type(value) is dict else value))
    return value
