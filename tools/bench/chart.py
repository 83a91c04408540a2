"""An SVG bar chart: a panel for each trial, on a linear scale of its own."""

from collections.abc import Iterator, Sequence
from html import escape

from .measure import Series, Trial
from .report import format_value

PANEL_WIDTH, NAME_WIDTH, BAR_WIDTH, LINE, MARGIN = 480, 175, 220, 18, 16
STYLE = """
text { font: 12px sans-serif; fill: #1f2328 }
.title { font-weight: bold; font-size: 13px }
.ours { fill: #1f6feb } .peer { fill: #9aa4af } .limit { fill: #dde2e7 }
line { stroke: #1f2328 }
"""


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}"{attributes}>{escape(text)}</text>'


def _bar(series: Series, left: int, top: int, longest: float) -> Iterator[str]:
    def x(value: float) -> float:
        return left + NAME_WIDTH + BAR_WIDTH * min(value / longest, 1)

    kind = "ours" if series.name.startswith("tsrdb") else "limit" if series.name.startswith("limit") else "peer"
    low, high = x(min(series.samples)), x(max(series.samples))
    width = max(x(series.median) - x(0), 1)
    yield _text(x(0) - 6, top + 11, series.name, ' text-anchor="end"')
    yield f'<rect class="{kind}" x="{x(0):.1f}" y="{top}" width="{width:.1f}" height="14"/>'
    yield f'<line x1="{low:.1f}" x2="{high:.1f}" y1="{top + 7}" y2="{top + 7}"/>'
    yield _text(high + 6, top + 11, format_value(series.median, series.unit))


def _panel(trial: Trial, left: int, top: int) -> Iterator[str]:
    ranked = sorted(trial.series, key=lambda series: series.median)
    yield _text(left, top + 12, trial.work, ' class="title"')
    for place, series in enumerate(ranked, 1):
        yield from _bar(series, left, top + 4 + place * LINE, ranked[-1].median * 1.1)


def draw(trials: Sequence[Trial], caption: str) -> str:
    shapes: list[str] = []
    top = MARGIN
    for first in range(0, len(trials), 2):
        pair = trials[first : first + 2]
        for column, trial in enumerate(pair):
            shapes += _panel(trial, MARGIN + column * PANEL_WIDTH, top)
        top += (max(len(trial.series) for trial in pair) + 2) * LINE
    shapes.append(_text(MARGIN, top + 6, "Shorter is better. Bars are medians; lines run from the best to the worst."))
    shapes.append(_text(MARGIN, top + 6 + LINE, caption))
    width, height = 2 * PANEL_WIDTH + MARGIN, top + 2 * LINE + 4
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">'
    )
    background = f'<rect width="{width}" height="{height}" fill="white"/>'
    return "\n".join([opening, f"<style>{STYLE}</style>", background, *shapes, "</svg>\n"])
