"""The manual's tables and charts. Each section's figures are kept in a file, so that one can be measured alone."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

from . import chart
from .measure import Figure, Series, Use, fastest
from .report import format_value, table

PAGES = ("README.md", "docs/performance.md")
FIGURES = "docs/figures"
REGION = re.compile(r"(<!-- bench: (\w+) -->\n).*?(<!-- /bench -->)", re.DOTALL)
NOT_MEASURED = "Not measured yet.\n"


@dataclass
class Record:
    """What one run of a section gave, and where."""

    hardware: str
    software: str
    figures: list[Figure]


def keep(root: Path, section: str, record: Record) -> None:
    (root / FIGURES).mkdir(parents=True, exist_ok=True)
    (root / FIGURES / f"{section}.json").write_text(json.dumps(asdict(record)) + "\n")


def _figure(fields: dict[str, Any]) -> Figure:
    ours, peers = Series(**fields["ours"]), [Series(**peer) for peer in fields["peers"]]
    limit = fields["limit"] and Series(**fields["limit"])
    return Figure(fields["use"], fields["work"], ours, peers, limit, fields["headline"])


def kept(root: Path, sections: Iterable[str]) -> dict[str, Record]:
    records = {}
    for section in sections:
        if (file := root / FIGURES / f"{section}.json").exists():
            fields = json.loads(file.read_text())
            records[section] = Record(fields["hardware"], fields["software"], list(map(_figure, fields["figures"])))
    return records


def _value(series: Series | None) -> str:
    return format_value(series.median, series.unit) if series else ""


def _named(series: Series | None) -> str:
    return f"{_value(series)}: {series.name.removeprefix('limit: ')}" if series else ""


def _safetensors(figure: Figure) -> Series | None:
    return next((peer for peer in figure.peers if peer.name.startswith("safetensors")), None)


def use_table(figures: Sequence[Figure]) -> str:
    """A column that would be empty, or only repeat another, is left out."""
    columns = {
        "Work": [figure.work for figure in figures],
        "tsrdb": [_value(figure.ours) for figure in figures],
        "safetensors": [_value(_safetensors(figure)) for figure in figures],
        "The best peer": [_named(fastest(figure.peers) if figure.peers else None) for figure in figures],
        "The machine's limit": [_named(figure.limit) for figure in figures],
    }
    if all(figure.peers in ([], [_safetensors(figure)]) for figure in figures):
        del columns["The best peer"]
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    return table(list(columns), zip(*columns.values(), strict=True))


def _use(use: Use, records: Mapping[str, Record]) -> str:
    shown = {name: [figure for figure in record.figures if figure.use == use] for name, record in records.items()}
    if not (figures := [figure for each in shown.values() for figure in each]):
        return NOT_MEASURED
    command = " ".join(["tools/dev bench", *(name for name in shown if shown[name])])
    return f"{use_table(figures)}\n![The same as bars, with every peer](figures/{use}.svg)\n\nFrom `{command}`.\n"


def _headlines(records: Mapping[str, Record]) -> str:
    shown = [(record, figure) for record in records.values() for figure in record.figures if figure.headline]
    if not shown:
        return NOT_MEASURED
    rows = [[figure.headline, _value(figure.ours), _value(_safetensors(figure))] for _, figure in shown]
    hardware = "; and ".join(dict.fromkeys(record.hardware for record, _ in shown))
    return f"{table(['Work', 'tsrdb', 'safetensors'], rows)}\nMeasured on: {hardware}.\n"


def _machines(records: Mapping[str, Record]) -> str:
    sections: dict[tuple[str, str], list[str]] = {}
    for name, record in records.items():
        sections.setdefault((record.hardware, record.software), []).append(f"`{name}`")
    rows = [[", ".join(names), *where] for where, names in sections.items()]
    return table(["Sections", "Machine", "Software"], rows) if rows else NOT_MEASURED


def render(root: Path, records: Mapping[str, Record]) -> dict[str, str]:
    """The pages under `root` with their marked regions filled, and the charts, by path."""
    regions = {use: _use(use, records) for use in get_args(Use)}
    regions |= {"headlines": _headlines(records), "machines": _machines(records)}
    files = {
        page: REGION.sub(lambda found: f"{found[1]}\n{regions[found[2]]}\n{found[3]}", (root / page).read_text("utf-8"))
        for page in PAGES
    }
    for use in get_args(Use):
        if figures := [figure for record in records.values() for figure in record.figures if figure.use == use]:
            files[f"{FIGURES}/{use}.svg"] = chart.draw(figures)
    return files


def write(source: Path, target: Path, records: Mapping[str, Record]) -> None:
    for name, text in render(source, records).items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).write_text(text, "utf-8")
