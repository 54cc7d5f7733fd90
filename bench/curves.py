"""Draws budget.py's figure: for each model, latency against peak memory."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

TITLES = {
    "bert": "BERT-base, 128 tokens",
    "resnet50": "ResNet-50, 224\N{MULTIPLICATION SIGN}224",
    "minilm": "all-MiniLM-L6-v2, 128 tokens",
}
# Colours that readers with colour blindness can tell apart. The markers differ too.
WARM = {"color": "#0072b2", "marker": "o", "markersize": 3.5, "label": "Sluice, warm page cache"}
COLD = {"color": "#d55e00", "marker": "s", "markersize": 3.5, "label": "Sluice, from the disk"}
REFERENCE = {"color": "black", "marker": "D", "linestyle": "", "label": "ONNX Runtime, in Python"}


class Point(NamedTuple):
    mebibytes: float
    milliseconds: float


@dataclass(frozen=True)
class Curves:
    """One model's panel."""

    name: str
    warm: list[Point]
    cold: list[Point]
    reference: Point


def draw_panel(axes: Any, curves: Curves) -> None:
    lines = ((curves.warm, WARM), (curves.cold, COLD), ([curves.reference], REFERENCE))
    for points, style in lines:
        axes.plot(*zip(*points, strict=True), **style)
    axes.set_xscale("log", base=2)
    axes.set_yscale("log", base=2)  # or the slow point at the minimum would flatten the rest
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.set_title(TITLES[curves.name], loc="left", fontsize=10)
    axes.set_xlabel("peak RSS of the process, MiB")
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)


def draw(panels: Sequence[Curves], path: Path) -> None:
    matplotlib = importlib.import_module("matplotlib")  # late, as the table does not need it
    matplotlib.rcParams.update({"font.size": 9, "svg.hashsalt": "sluice"})
    figure = importlib.import_module("matplotlib.figure").Figure((9, 3), layout="constrained")
    row = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, curves in zip(row, panels, strict=True):
        draw_panel(axes, curves)
    row[0].set_ylabel("latency, ms")
    figure.legend(handles=row[0].lines, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=150, metadata={"Date": None})
