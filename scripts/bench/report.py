"""The table and the chart of docs/performance.md, from the results of compare.py."""

import json

START, END = "<!-- table -->", "<!-- end of table -->"


def read(path, order):
    """The latest result of each case that has one, in the given order of names."""
    latest = {row["name"]: row for row in map(json.loads, path.read_text().splitlines()) if "value" in row}
    return [latest[name] for name in order if name in latest]


def met(row):
    return row["value"] <= row["aim"] if row["at_most"] else row["value"] >= row["aim"]


def figure(value, unit):
    return f"{100 * value:.3g}%" if unit == "%" else f"{value:.3g}{' ' * (unit != 'x')}{unit}"


def rate(value):
    return "" if value is None else f"{float(f'{value:.3g}'):,.0f}"


def line(row):
    ratios = row.get("ratios")
    cells = (
        row["title"],
        rate(row.get("ours")),
        row.get("against", ""),
        rate(row.get("other")),
        figure(row["value"], row["unit"]),
        f"{min(ratios):.3g} to {max(ratios):.3g}" if ratios else "",
        "at most " * row["at_most"] + figure(row["aim"], row["unit"]) + ", **missed**" * (not met(row)),
        rate(row.get("envpool")),
    )
    return f"| {' | '.join(cells)} |"


def table(rows):
    head = "| case | ours, a second | against | theirs | result | range | aim | EnvPool |"
    return "\n".join([head, "| --- " * 8 + "|", *map(line, rows)])


def write_page(rows, page):
    before, rest = page.read_text().split(START)
    page.write_text(f"{before}{START}\n{table(rows)}\n{END}{rest.split(END)[1]}")


def chart(rows, path):
    """The batches against other libraries. Robots are shown on one core only."""
    from matplotlib.figure import Figure

    shown = ("robot", "rolling", "stack", "soccer", "lander", "pusht")
    rows = [row for row in rows[::-1] if row["name"].startswith(shown) and not row["name"].endswith("-2")]
    titles = [f"{row['title']} / {row['against'].split(',')[0]}" for row in rows]
    ratios, aims = ([row[key] for row in rows] for key in ("value", "aim"))
    picture = Figure((9.5, 0.3 * len(rows) + 1), layout="constrained")
    axes = picture.subplots()
    axes.barh(
        titles, [ratio - 1 for ratio in ratios], left=1, color=["#4d94f2" if met(row) else "#f2733f" for row in rows]
    )
    axes.secondary_yaxis("right").set_yticks(range(len(rows)), [figure(ratio, "x") for ratio in ratios])
    axes.plot(aims, titles, "|", color="black", markersize=12)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.8 * min([1, *ratios]), 1.2 * max([100, *ratios])), ymargin=0.01)
    axes.set_xticks([1, 3, 10, 30, 100], ["1x", "3x", "10x", "30x", "100x"])
    axes.set_xlabel("Our rate over the peer's. The tick is our aim; orange falls short of it.")
    axes.tick_params(axis="y", labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    picture.savefig(path, dpi=100)
