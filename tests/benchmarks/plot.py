"""The plot in docs/performance.md: motiondeck's time beside eager and compiled PyTorch's."""

from html import escape

from benchmarks.figure import Figure

COLOURS = {"PyTorch, eager": "#b6bcc4", "PyTorch, compiled": "#7d8691", "motiondeck": "#0b72d0"}
WIDTH, LABELS, LONGEST_BAR = 720, 215, 420
LEGEND, BAR, GAP = 40, 13, 14


def svg(figures: list[Figure]) -> str:
    """A group of bars for each figure that has those baselines, scaled to its slowest."""
    figures = [it for it in figures if it.baselines.keys() == {"eager", "compiled"}]
    pitch = len(COLOURS) * BAR + GAP
    height = LEGEND + pitch * len(figures)
    shapes = [f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>']
    shapes.append(text(LABELS - 10, 22, "Time for a call", 'text-anchor="end" font-weight="bold"'))
    for column, (name, colour) in enumerate(COLOURS.items()):
        left = LABELS + 150 * column
        shapes += [bar(left, 12, BAR - 1, colour), text(left + BAR + 4, 22, name)]

    for row, figure in enumerate(figures):
        top, label = LEGEND + pitch * row, figure.work.replace("`", "")
        shapes.append(text(LABELS - 10, top + 2 * BAR - 3, label, 'text-anchor="end"'))
        times = [figure.baselines["eager"], figure.baselines["compiled"], figure.value]
        captions = [figure.show(taken) for taken in times]
        captions[-1] += f", {figure.baseline / figure.value:.1f} times as fast"
        for line, colour in enumerate(COLOURS.values()):
            length, y = round(LONGEST_BAR * times[line] / max(times)), top + BAR * line
            shapes.append(bar(LABELS, y, length, colour))
            shapes.append(text(LABELS + length + 6, y + BAR - 3, captions[line]))

    size = f'width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
    font = 'font-family="sans-serif" font-size="12" fill="#1f2328"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>'
    return "\n".join([opening, *shapes, "</svg>\n"])


def bar(x: int, y: int, length: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length}" height="{BAR - 1}" fill="{colour}"/>'


def text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}"{style and " "}{style}>{escape(words)}</text>'
