"""Operations on whole collections and stores. Listing, verifying and upkeep also take the URL of a remote."""

import os
from contextlib import closing
from dataclasses import dataclass
from typing import Literal, SupportsIndex

from tsrdb import _core, _metadata, _paths, _writing
from tsrdb._errors import CorruptionError
from tsrdb._progress import Progress, log_remarks, reporting, with_total
from tsrdb._snapshot import StrPath

Findings = list[tuple[int, str | None, str]]

# The numbers are those of tsr_finding_kind.
_DROPPED, _SKIPPED = 3, 5

Order = Literal["changed", "saved", "name"]
_ORDERS = ("changed", "saved", "name")  # As in tsr_order.
Mode = Literal["min", "max"]

_SCHEMES: dict[str, tuple[str | None, bool, int]] = {
    **{f"int{bits}-{kind}": (None, kind == "affine", bits) for bits in (8, 4) for kind in ("symmetric", "affine")},
    **{blocks: (blocks, False, 0) for blocks in ("q8_0", "q4_0")},
}


@dataclass(frozen=True)
class Collection:
    name: str
    generation: int
    """That of the last commit that changed it."""
    modified: int
    """That commit's time, in seconds since 1970."""
    tensors: int
    nbytes: int
    """The sum of its payloads, whether or not others share them."""


def check_count(name: str, value: int, least: int = 0) -> int:
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be an integer, found {value!r}")
    if not least <= value < 2**63:
        raise ValueError(f"{name} must be at least {least}, and fit in 63 bits, found {value}")
    return value


def order_number(order: Order) -> int:
    if order not in _ORDERS:
        raise ValueError(f"order must be one of {', '.join(_ORDERS)}, found {order!r}")
    return _ORDERS.index(order)


def check_ranking(keep_best: int, metric: str | None, mode: Mode) -> None:
    if check_count("keep_best", keep_best) and metric is None:
        raise ValueError("keep_best needs a metric")
    if metric is not None:
        _metadata.check_key(metric)
    if mode not in ("min", "max"):
        raise ValueError(f"mode must be 'min' or 'max', found {mode!r}")


def _open(path: StrPath, collect_on_network: bool = False) -> _core.Store | _core.Remote:
    if _paths.is_url(path):
        return _core.Remote(os.fsencode(path))
    return _core.Store(os.fsencode(path), False, collect_on_network)


def _report_leftovers(store: _core.Store | _core.Remote, findings: Findings, deferred_bytes: int) -> None:
    log_remarks(message for kind, _, message in findings if kind == _SKIPPED)
    if deferred_bytes and isinstance(store, _core.Store):
        _writing.warn_if_space_stays(store)


def set_threads(count: int) -> None:
    """Caps the threads of each hashing or quantizing call.

    0 restores the default: TSRDB_THREADS, or every CPU that the process's affinity and cgroup quota allow.
    """
    _core.set_threads(check_count("count", count))


def collections(path: StrPath, *, order: Order = "changed") -> list[Collection]:
    """Lists the collections, oldest first: by their last change, by when they were last saved whole, or by name."""
    return [Collection(*info) for info in _open(path).collections(order_number(order))]


def verify(path: StrPath, collection: str | None = None, *, progress: Progress = False) -> None:
    """Checks every byte of one collection, or of all. Raises CorruptionError, with a line for each damaged part."""
    findings: Findings = []
    try:
        with reporting(progress, "verifying") as report:
            _open(path).verify(collection, report, findings)
    except CorruptionError as error:
        raise CorruptionError("\n".join(message for _, _, message in findings) or str(error)) from None


def copy(
    path: StrPath, destination: StrPath, collection: str = "main", *, to: str | None = None, progress: Progress = False
) -> int:
    """Replaces the collection `to` (by default, of the same name) in `destination`, which may be the same store.

    Only the bytes that the destination lacks are moved, verified on the way. Returns its new generation.
    """
    source = _core.Store(os.fsencode(path)).snapshot(collection, True)
    target = collection if to is None else to
    total = Collection(*source.info()).nbytes
    with (
        reporting(progress, "copying") as report,
        closing(_writing.begin(destination, target, with_total(report, total))) as txn,
    ):
        txn.copy_collection(target, source)
        if report:
            report(total, total)
        return txn.commit()


def quantize(
    path: StrPath,
    collection: str = "main",
    *,
    to: str,
    scheme: Literal[
        "int8-symmetric", "int8-affine", "int4-symmetric", "int4-affine", "q8_0", "q4_0"
    ] = "int8-symmetric",
    glob: str | None = None,
    axis: int | None = None,
    group: int | None = None,
    progress: Progress = False,
) -> dict[str, float]:
    """Replaces the collection `to` with a copy in which the float tensors that match `glob` are quantized.

    There is one scale per tensor, or per index of `axis`, or per `group` neighbours. "q8_0" and "q4_0" are GGUF's
    blocks, and leave alone what llama.cpp needs unquantized. Returns the largest error in each quantized tensor.
    """
    if scheme not in _SCHEMES:
        raise ValueError(f"scheme must be one of {', '.join(_SCHEMES)}, found {scheme!r}")
    recipe = (*_SCHEMES[scheme], axis is not None, axis or 0, 0 if group is None else check_count("group", group, 1))
    errors: list[tuple[str, float]] = []
    store = _core.Store(os.fsencode(path))
    _writing.warn_before_changing(store, to)
    with reporting(progress, "quantizing") as report:
        store.quantize(collection, to, glob, *recipe, report, errors)
    return dict(errors)


def drop(path: StrPath, collection: str, *, collect_on_network: bool = False) -> None:
    """Removes a collection and gives its space back. Open snapshots of it go on working."""
    findings: Findings = []
    store = _open(path, collect_on_network)
    _, deferred = store.drop(findings, collection)
    _report_leftovers(store, findings, deferred)


def prune(
    path: StrPath,
    glob: str,
    *,
    keep_last: int,
    keep_best: int = 0,
    metric: str | None = None,
    mode: Mode = "min",
    order: Order = "changed",
    verify: bool = True,
    collect_on_network: bool = False,
) -> list[str]:
    """Drops all but the newest `keep_last` collections that match `glob`, in one commit. Returns their names.

    It first verifies the newest until one is sound, unless told not to, and keeps that one in any case. It also
    keeps the pinned, and the `keep_best` with the lowest or highest number under the metadata key `metric`.
    """
    check_ranking(keep_best, metric, mode)
    findings: Findings = []
    store = _open(path, collect_on_network)
    _, deferred = store.prune(
        findings,
        glob,
        check_count("keep_last", keep_last),
        order_number(order),
        verify,
        keep_best,
        metric,
        mode == "max",
    )
    _report_leftovers(store, findings, deferred)
    return [name for kind, name, _ in findings if kind == _DROPPED and name]


def gc(path: StrPath, *, collect_on_network: bool = False) -> int:
    """Gives back the space that no collection uses. Returns the bytes freed."""
    findings: Findings = []
    store = _open(path, collect_on_network)
    freed, deferred = store.gc(findings)
    _report_leftovers(store, findings, deferred)
    return freed
