"""Results as Markdown and as JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from .measure import Row, Run, Series, Unit

UNITS: dict[Unit, list[tuple[str, float]]] = {
    "s": [("s", 1), ("ms", 1e-3), ("µs", 1e-6)],
    "B": [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10), ("B", 1)],
    "reads": [("reads", 1)],
}
QUANTITIES: dict[Unit, str] = {"s": "the time", "B": "the size", "reads": "the count"}


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"


def _prefix(value: float, unit: Unit) -> tuple[str, float]:
    return next((pair for pair in UNITS[unit] if value >= pair[1]), UNITS[unit][-1])


def format_value(value: float, unit: Unit) -> str:
    symbol, factor = _prefix(value, unit)
    return f"{_digits(value / factor)} {symbol}"


def format_bytes(count: float) -> str:
    return format_value(count, "B")


def _with_range(series: Series) -> str:
    text = format_value(series.median, series.unit)
    if len(series.samples) == 1:
        return text
    factor = _prefix(series.median, series.unit)[1]
    return f"{text} ({_digits(min(series.samples) / factor)} to {_digits(max(series.samples) / factor)})"


def table(heading: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (heading, ["---"] * len(heading), *lines))


def _cells(row: Row) -> list[str]:
    is_speed, bound = row.target.kind == "speed", row.target.bound
    return [
        row.work,
        _with_range(row.ours),
        f"{row.peer.name.removeprefix('limit: ')}: {_with_range(row.peer)}",
        f"{_digits(row.ratio)}× {'the speed' if is_speed else QUANTITIES[row.ours.unit]}",
        f"{'at least' if is_speed else 'at most'} {bound:g}",
        "met" if row.met else "**missed**",
    ]


def targets_table(run: Run) -> str:
    return table(["Work", "tsrdb", "Peer", "Ratio", "Target", "Result"], map(_cells, run.rows))


def trials_table(run: Run) -> str:
    lines = (
        [trial.work if i == 0 else "", series.name, _with_range(series), str(len(series.samples))]
        for trial in run.trials
        for i, series in enumerate(trial.series)
    )
    return table(["Work", "Contender", "Median (range)", "Samples"], lines)


def as_json(run: Run) -> dict[str, Any]:
    rows = [{**asdict(row), "target": row.target._asdict(), "ratio": row.ratio, "met": row.met} for row in run.rows]
    return {"quick": run.scale.quick, "rows": rows, "trials": [asdict(trial) for trial in run.trials]}
