"""An SVG bar chart: a panel for each figure, on a linear scale of its own."""

from collections.abc import Iterator, Sequence
from html import escape

from .measure import Figure, Series
from .report import format_value

PANEL_WIDTH, NAME_WIDTH, BAR_WIDTH, LINE, MARGIN = 450, 170, 205, 18, 16
STYLE = """
text { font: 12px sans-serif; fill: #1f2328 }
.title { font-weight: bold }
.ours { fill: #1f6feb } .peer { fill: #9aa4af } .limit { fill: #f0c674 }
line { stroke: #1f2328 }
"""


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y}"{attributes}>{escape(text)}</text>'


def _bar(kind: str, name: str, series: Series, left: int, top: int, longest: float) -> Iterator[str]:
    def x(value: float) -> float:
        return left + NAME_WIDTH + BAR_WIDTH * min(value / longest, 1)

    low, high = x(min(series.samples)), x(max(series.samples))
    width = max(x(series.median) - x(0), 1)
    yield _text(x(0) - 6, top + 11, name, ' text-anchor="end"')
    yield f'<rect class="{kind}" x="{x(0):.1f}" y="{top}" width="{width:.1f}" height="14"/>'
    yield f'<line x1="{low:.1f}" x2="{high:.1f}" y1="{top + 7}" y2="{top + 7}"/>'
    yield _text(high + 6, top + 11, format_value(series.median, series.unit))


def _bars(figure: Figure) -> list[tuple[str, str, Series]]:
    bars = [("ours", "tsrdb", figure.ours), *(("peer", peer.name, peer) for peer in figure.peers)]
    if figure.limit:
        bars.append(("limit", figure.limit.name, figure.limit))
    return sorted(bars, key=lambda bar: bar[2].median)


def _panel(figure: Figure, left: int, top: int) -> Iterator[str]:
    bars = _bars(figure)
    yield _text(left, top + 12, figure.work.replace("`", ""), ' class="title"')
    for place, bar in enumerate(bars, 1):
        yield from _bar(*bar, left, top + 4 + place * LINE, bars[-1][2].median * 1.1 or 1)


def draw(figures: Sequence[Figure]) -> str:
    """Leaves out a figure that has nothing beside it."""
    figures = [figure for figure in figures if len(_bars(figure)) > 1]
    shapes: list[str] = []
    top = MARGIN
    for first in range(0, len(figures), 2):
        pair = figures[first : first + 2]
        for column, figure in enumerate(pair):
            shapes += _panel(figure, MARGIN + column * PANEL_WIDTH, top)
        top += (max(len(_bars(figure)) for figure in pair) + 2) * LINE
    shapes.append(_text(MARGIN, top + 6, "Shorter is better. Bars are medians; lines run from the best to the worst."))
    width, height = 2 * PANEL_WIDTH + MARGIN, top + LINE + 4
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">'
    )
    background = f'<rect width="{width}" height="{height}" fill="white"/>'
    return "\n".join([opening, f"<style>{STYLE}</style>", background, *shapes, "</svg>\n"])
