"""The README's chart: how many times better than the best peer, on a logarithmic scale."""

import math
from html import escape

_LEFT, _DOUBLING, _LINE, _TOP = 400, 48, 24, 34
_LOWEST, _HIGHEST = -2, 6  # Powers of two.


def _x(ratio):
    return round(_LEFT + (math.log2(ratio) - _LOWEST) * _DOUBLING)


def draw(bars):
    """Each bar is a label, a ratio, and whether the row's targets were met."""
    width, bottom = _x(2**_HIGHEST) + 60, _TOP + _LINE * len(bars)
    parts = [f'<rect width="{width}" height="{bottom + 30}" fill="white"/>']
    for ratio in (2**power for power in range(_LOWEST, _HIGHEST + 1)):
        colour, x = "#444" if ratio == 1 else "#ddd", _x(ratio)
        parts.append(f'<path d="M{x} {_TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(f'<text x="{x}" y="{_TOP - 12}" text-anchor="middle">{ratio:g}x</text>')
    for number, (label, ratio, met) in enumerate(bars):
        y, (start, end) = _TOP + _LINE * number, sorted([_x(1), _x(ratio)])
        colour = "#1a7f64" if met else "#c2570c"
        parts += [
            f'<text x="{_LEFT - 12}" y="{y + 13}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{start}" y="{y}" width="{end - start}" height="17" fill="{colour}"/>',
            f'<text x="{end + 5}" y="{y + 13}">{ratio:.2g}x{"" if met else ", missed"}</text>',
        ]
    caption = "Times better than the best peer, by medians"
    parts.append(f'<text x="{_x(4)}" y="{bottom + 18}" text-anchor="middle">{caption}</text>')
    shape = f'viewBox="0 0 {width} {bottom + 30}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {shape}>', *parts, "</svg>\n"])
