"""Charts. They are made without pyplot, so they need no display and leave no global state."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keel_gym.errors import require


def panels(title: str, count: int) -> tuple[Any, Any]:
    """A figure with `count` axes in a row."""
    figure = require("matplotlib.figure", "Plotting", "notebook").Figure((4.2 * count, 3.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    axes = figure.subplots(1, count, squeeze=False)[0]
    for each in axes:
        each.grid(alpha=0.25)
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def legend(axes: Any, lines: Sequence[Any], labels: Sequence[str]) -> None:
    """Labels are users' text, so dollar signs and leading underscores mean nothing."""
    for text, label in zip(axes.legend(lines, ["-"] * len(lines), edgecolor="none").get_texts(), labels):
        text.set(text=label, parse_math=False)


def learning_curve(title: str, columns: list[str], rows: list[list[float]]) -> Any:
    table = dict(zip(columns, np.array(rows, float).reshape(-1, len(columns)).T))
    second = "length" if np.isnan(table["success"]).all() else "success"
    terms = [name for name in columns if name.startswith("reward/")]
    figure, axes = panels(title, 3 if len(terms) > 1 else 2)
    for each, name, heading in zip(axes, ("return", second), ("episode return", f"episode {second}")):
        each.plot(table["steps"], table[name])
        each.set(title=heading, xlabel="steps")
    for each in axes:
        each.xaxis.set_major_formatter(require("matplotlib.ticker", "Plotting", "notebook").EngFormatter(sep=""))
    if second == "success":
        axes[1].set_ylim(-0.02, 1.02)
    if len(terms) > 1:
        lines = [axes[2].plot(table["steps"], table[name])[0] for name in terms]
        legend(axes[2], lines, [name.removeprefix("reward/") for name in terms])
        axes[2].set(title="return by reward term", xlabel="steps")
    return figure
