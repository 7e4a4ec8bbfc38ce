"""Rewrites a device's tables in docs/performance.md, and the GPU's chart, from the benchmark's JSON.

cargo xtask bench --json > rows.json
python3 benches/publish.py gpu rows.json
"""

import argparse
import json
import math
import re
import sys
import zlib
from html import escape
from pathlib import Path
from typing import Any

Row = dict[str, Any]
DOCS = Path(__file__).resolve().parent.parent / "docs"
CHARTED = [
    "upload",
    "softmax",
    "lnorm",
    "fused",
    "gemv",
    "sgemm",
    "hgemm",
    "sdpa",
    "conv",
    "field",
    "field/worst",
    "embed-1/compiled",
    "embed-64/compiled",
    "onnx-resnet50-32",
    "onnx-vit-32",
    "onnx-bert-32",
    "llama-8b-bf16-prefill",
    "llama-8b-bf16-decode-4096",
    "llama-8b-q4-decode-4096",
]
# How the names of the rows in the table `models` start.
LANGUAGE_MODELS = ("llama", "qgem", "sdpa-decode", "topk", "sort", "cumsum")


def rounded(figure: float) -> str:
    return f"{figure:,.{max(0, 2 - math.floor(math.log10(figure)))}f}"


def table(rows: list[Row]) -> str:
    lines = [
        f"Measured on: {rows[0]['device']}.",
        "",
        "| Name | Ours | Peer | Unit | Ratio | Peer's name |",
        "|-|-:|-:|-|-:|-|",
    ]
    for row in rows:
        missing = row["peer"] is None
        peer = "missing" if missing else rounded(row["peer"])
        ratio = "" if missing else f"{row['ratio']:,.2f}"
        cells = [
            f"`{row['name']}`",
            rounded(row["ours"]),
            peer,
            row["unit"],
            ratio,
            row["peer_name"],
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def chart(rows: list[Row]) -> str:
    """Bars that start at a ratio of 1, on a logarithmic axis."""
    shown = [
        row for name in CHARTED for row in rows if row["name"] == name and row["ratio"]
    ]
    octaves = [math.log2(row["ratio"]) for row in shown]
    low, high = math.floor(min([*octaves, -1])), math.ceil(max([*octaves, 1]))
    top, step, left, width = 44, 24, 420, 340
    bottom = top + step * len(shown)

    def x(octave: float) -> float:
        return round(left + (octave - low) / (high - low) * width, 1)

    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="820" height="{bottom + 32}" '
            'font-family="sans-serif" font-size="13" fill="#222">'
        ),
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="24" font-weight="bold">Speed relative to the peer on {escape(rows[0]["device"])}</text>',
    ]
    for tick in range(low, high + 1):
        colour = "#222" if tick == 0 else "#ddd"
        parts.append(f'<path d="M{x(tick)} {top}V{bottom}" stroke="{colour}"/>')
        parts.append(
            f'<text x="{x(tick)}" y="{bottom + 18}" text-anchor="middle">{2.0**tick:g}x</text>'
        )
    for index, (row, octave) in enumerate(zip(shown, octaves, strict=True)):
        y, colour = top + step * index, "#2b6cb0" if octave >= 0 else "#c05621"
        label = escape(f"{row['name']} ({row['peer_name']})")
        parts += [
            f'<text x="12" y="{y + 16}">{label}</text>',
            f'<path d="M{x(0)} {y + 12}H{x(octave)}" stroke="{colour}" stroke-width="16"/>',
            f'<text x="{x(max(octave, 0)) + 6}" y="{y + 16}">{row["ratio"]:.2f}x</text>',
        ]
    return "\n".join([*parts, "</svg>", ""])


def checksum(block: str) -> str:
    return f"{zlib.crc32(block.encode()):08x}"


def with_table(page: str, name: str, rows: list[Row]) -> str:
    """`page` with a new table between the markers of `name`.

    The end marker holds a checksum of what this script wrote. If the block no longer matches it,
    somebody has written there, and the script stops so that their text is not lost.
    """
    begin = f"<!-- begin {name} -->\n"
    end = f"<!-- end {name}(?:, checksum (?P<checksum>\\w+))? -->"
    found = re.search(f"{begin}(?P<block>.*?){end}", page, re.DOTALL)
    if found is None:
        sys.exit(f"performance.md lacks <!-- begin {name} --> or <!-- end {name} -->")
    if found["block"].strip() and found["checksum"] != checksum(found["block"]):
        sys.exit(
            f"performance.md was edited between its {name} markers, so nothing was changed. "
            "Move what should stay outside them, delete the rest, and run this again."
        )
    block = table(rows) + "\n"
    marked = f"{begin}{block}<!-- end {name}, checksum {checksum(block)} -->"
    return page[: found.start()] + marked + page[found.end() :]


def table_of(device: str, row: Row) -> str:
    name: str = row["name"]
    if name.startswith("onnx-"):
        return f"onnx-{device}"
    if device == "gpu" and name.startswith("field"):
        return "field"
    if device == "gpu" and name.startswith(LANGUAGE_MODELS):
        return "models"
    return device


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Rewrites each table of docs/performance.md that the run has rows for."
    )
    parser.add_argument("device", choices=["gpu", "cpu"])
    parser.add_argument(
        "rows", type=Path, nargs="+", help="the output of xpu-bench --json"
    )
    arguments = parser.parse_args()
    tables: dict[str, list[Row]] = {}
    for file in arguments.rows:
        rows: list[Row] = json.loads(file.read_bytes())
        if not rows:
            sys.exit(f"{file} has no rows")
        for row in rows:
            tables.setdefault(table_of(arguments.device, row), []).append(row)
    page = DOCS / "performance.md"
    text = page.read_text(encoding="utf-8")
    for name, rows in tables.items():
        text = with_table(text, name, rows)
    if "gpu" in tables:
        every_row = [row for rows in tables.values() for row in rows]
        (DOCS / "performance.svg").write_text(chart(every_row), encoding="utf-8")
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
