"""Pictures for reports."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

from nmtflow.files import replacing

_WIDE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei", "WenQuanYi Zen Hei")


@contextmanager
def plot(path: Path, title: str, x: str = "", y: str = "", size: tuple[float, float] = (7, 4.2)) -> Iterator[Any]:
    installed = font_manager.get_font_names()
    fonts = ["DejaVu Sans", *(font for font in _WIDE_FONTS if font in installed)]
    # Labels hold users' text, in which `$` is a dollar sign and some letters may have no font.
    with matplotlib.rc_context({"text.parse_math": False, "font.family": fonts}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(size, layout="constrained")
        yield figure.add_subplot(title=title, xlabel=x, ylabel=y)
        with replacing(path) as draft:
            figure.savefig(draft, dpi=110)


def plot_bars(path: Path, title: str, x: str, y: str, heights: Mapping[str, float]) -> None:
    with plot(path, title, x, y) as axes:
        axes.bar_label(axes.bar(list(heights), list(heights.values())), fmt="%.1f")
        axes.tick_params("x", rotation=45 * (len(heights) > 8))


def plot_lengths(path: Path, counts: np.ndarray, edges: Sequence[Sequence[int]]) -> None:
    with plot(path, "Sentence lengths and bucket edges", "source width in tokens", "target width in tokens") as axes:
        sources, targets = np.nonzero(counts)
        dots = axes.scatter(sources, targets, c=np.log10(counts[sources, targets]), s=10, marker="s")
        axes.figure.colorbar(dots, label="pairs, log10")
        for source, target in edges:
            axes.plot([0, source, source], [target, target, 0], color="tab:red", linewidth=0.7)


def plot_attention(path: Path, source: list[str], target: list[str], weights: np.ndarray) -> None:
    size = 2.5 + 0.25 * len(source), 2 + 0.25 * len(target)
    with plot(path, "Attention", "source", "translation", size) as axes:
        axes.imshow(weights, cmap="Blues", vmin=0)
        axes.set_xticks(range(len(source)), source, rotation=90)
        axes.set_yticks(range(len(target)), target)


def plot_words(path: Path, labels: Sequence[str], vectors: np.ndarray) -> None:
    centred = vectors - vectors.mean(0)
    left, values, _ = np.linalg.svd(np.pad(centred, ((0, 0), (0, 1))), full_matrices=False)
    points = left[:, :2] * values[:2]
    with plot(path, "Common words on the first two principal components", size=(10, 8)) as axes:
        axes.scatter(*points.T, s=4)
        for label, point in zip(labels, points, strict=True):
            axes.annotate(label, point, fontsize=8)
