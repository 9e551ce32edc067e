"""The results as a Markdown table and an SVG chart."""

from collections.abc import Mapping, Sequence
from statistics import median
from xml.sax.saxutils import escape

from bench.measure import Sample
from envbuild.base.progress import human_size

Results = Mapping[str, Mapping[str, Sequence[Sample]]]
"""By job, then by contender."""
Column = Mapping[str, Sequence[Sample]]
"""By job."""


def table(results: Results) -> str:
    lines = ["| Job | By | Median | Range | Times envbuild's | Memory | Disk | Sent |", "|---" * 8 + "|"]
    for job, contenders in results.items():
        for name, samples in contenders.items():
            seconds = [sample.seconds for sample in samples]
            ours = contenders.get("envbuild") if name != "envbuild" else None
            ratio = f"{_median(samples) / _median(ours):.1f}" if ours else ""
            sizes = (
                median(getattr(sample, what) for sample in samples) for what in ("memory", "disk", "sent")
            )
            times = f"{_median(samples):.1f} s | {min(seconds):.1f} to {max(seconds):.1f}"
            cells = (job, name, times, ratio, *(human_size(size) if size else "" for size in sizes))
            lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def side_by_side(columns: Mapping[str, Column]) -> str:
    """Median seconds."""
    lines = [f"| Job | {' | '.join(columns)} |", "|---" * (len(columns) + 1) + "|"]
    for job in dict.fromkeys(job for column in columns.values() for job in column):
        cells = (f"{_median(column[job]):.2f}" if job in column else "" for column in columns.values())
        lines.append(f"| {job} | {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(results: Results) -> str:
    """Median seconds, each job to its own scale."""
    parts, y = [], 4
    for job, contenders in results.items():
        if len(contenders) > 1:
            parts.append(f'<text x="10" y="{(y := y + 24)}" font-weight="bold">{escape(job)}</text>')
            longest = max(map(_median, contenders.values()))
            for name, samples in contenders.items():
                width, colour = (
                    440 * _median(samples) / longest,
                    "#1a7f64" if name == "envbuild" else "#9aa4ad",
                )
                parts.append(
                    f'<text x="10" y="{(y := y + 20)}">{escape(name)}</text>'
                    f'<rect x="110" y="{y - 12}" width="{width:.1f}" height="15" fill="{colour}"/>'
                    f'<text x="{116 + width:.1f}" y="{y}">{_median(samples):.1f} s</text>'
                )
    font = 'font-family="sans-serif" font-size="13"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="620" height="{y + 14}" {font}>'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def _median(samples: Sequence[Sample]) -> float:
    return median(sample.seconds for sample in samples)
