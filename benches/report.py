"""report.py RESULTS: prints the tables, and puts them and their chart into the documentation."""

import json
import math
import re
import sys
from dataclasses import dataclass
from html import escape
from pathlib import Path
from statistics import median

from drivers import COMPILING, Results
from rows import SECTIONS, Row, Source

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
HEADER = "| work | measure | Klamm | other | advantage | target | |\n" + "|".join(
    ["", " --- ", " --- ", *[" ---: "] * 4, " --- ", ""]
)
# The chart's measures, in pixels. Its scale is logarithmic.
LINE, WIDTH, PARITY, DOUBLING = 18, 860, 510, 42
COLOURS = {"met": "#2f7d5b", "**missed**": "#c4472f", "": "#777"}


@dataclass(frozen=True)
class Outcome:
    row: Row
    ours: list[float]
    theirs: list[float]
    # Whether a JVM's compilers were still at work in the other side's median run.
    is_cold: bool

    @property
    def advantage(self) -> float:
        ratio = median(self.ours) / median(self.theirs)
        return 1 / ratio if self.row.measure.is_cost else ratio

    @property
    def verdict(self) -> str:
        if self.row.target is None:
            return ""
        return "met" if self.advantage >= self.row.target else "**missed**"


def judge(row: Row, results: Results) -> Outcome:
    def figures(source: Source | float, name: str = row.measure.figure) -> list[float]:
        if not isinstance(source, tuple):
            return [source]
        return [it[name] for it in results.get(source[0], {}).get(source[1], [])]

    compiling = figures(row.theirs, "compiling") if isinstance(row.theirs, tuple) else []
    is_cold = median(compiling or [0]) >= COMPILING
    return Outcome(row, figures(row.ours), figures(row.theirs), is_cold)


def short(value: float) -> str:
    """Three significant digits."""
    size, suffix = next(
        (n, s) for n, s in [(1e6, "M"), (1e3, "k"), (1, "")] if value >= n * 0.9995 or n == 1
    )
    return f"{value / size:.3g}{suffix}"


def spread(values: list[float]) -> str:
    ends = f" ({short(min(values))} to {short(max(values))})" if len(values) > 1 else ""
    return short(median(values)) + ends


def line(it: Outcome) -> str:
    target = f"{it.row.target:.2g}x" if it.row.target else ""
    figures = [
        spread(it.ours),
        spread(it.theirs) + " †" * it.is_cold,
        f"{short(it.advantage)}x",
        target,
        it.verdict,
    ]
    return f"| {' | '.join([it.row.work, it.row.measure.unit, *figures])} |"


def chart(sections: dict[str, list[Outcome]]) -> str:
    def x_of(ratio: float) -> int:
        return round(PARITY + DOUBLING * min(max(math.log2(ratio), -3.5), 7))

    def text(x: int, y: int, words: str, more: str = "") -> str:
        return f'<text x="{x}" y="{y}"{more}>{escape(words.replace("`", ""))}</text>'

    y = LINE
    shapes = [text(8, y, "Klamm's advantage, on a logarithmic scale. A stroke marks the target.")]
    for title, outcomes in sections.items():
        y += LINE * 3 // 2
        shapes.append(text(8, y, title, ' font-weight="bold"'))
        for it in outcomes:
            y += LINE
            left, right = sorted([PARITY, x_of(it.advantage)])
            shapes += [
                text(16, y, f"{it.row.work} ({it.row.measure.unit})"),
                f'<path d="M{left} {y - 11}H{right}v13H{left}z" fill="{COLOURS[it.verdict]}"/>',
                text(WIDTH - 8, y, f"{short(it.advantage)}x", ' text-anchor="end"'),
            ]
            if it.row.target:
                shapes.append(f'<path d="M{x_of(it.row.target) - 1} {y - 13}h2v17h-2z"/>')
    size = f'viewBox="0 0 {WIDTH} {y + LINE}" font-family="sans-serif" font-size="12"'
    ground = '<rect width="100%" height="100%" fill="white"/>'
    parity = f'<path d="M{PARITY} {2 * LINE}V{y + 6}" stroke="#999"/>'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size}>'
    return "\n".join([opening, ground, parity, *shapes, "</svg>\n"])


def main() -> None:
    results = json.loads(Path(sys.argv[1]).read_text())
    judged = {title: [judge(row, results) for row in rows] for title, rows in SECTIONS.items()}
    sections = {title: [it for it in own if it.ours and it.theirs] for title, own in judged.items()}
    tables = "".join(
        f"\n### {title}\n\n{HEADER}\n" + "".join(f"{line(it)}\n" for it in outcomes)
        for title, outcomes in sections.items()
        if outcomes
    )
    print(tables)
    if sections != judged:
        print("Some rows have no results yet, so the documentation is unchanged.", file=sys.stderr)
        return
    page = DOCS / "performance.md"
    page.write_text(GENERATED.sub(lambda _: f"{tables}\n", page.read_text()))
    (DOCS / "performance.svg").write_text(chart(sections))


if __name__ == "__main__":
    main()
