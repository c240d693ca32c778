"""Draws a table of the benchmark as bars."""

from matplotlib import rc_context
from matplotlib.figure import Figure


def draw(title, rows, path):
    """Each row is a label, our cost and our lead. Its bars are unbraid, then the fastest peer that was right."""
    figure = Figure(figsize=(8, 0.9 + 0.24 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ours = [float(row[1]) for row in rows]
    theirs = [float(cost) * float(lead.removesuffix("x")) for _, cost, lead in rows]
    for shift, values, label, colour in ((-0.2, ours, "unbraid", "#1f6feb"), (0.2, theirs, "fastest peer", "#b0b7c0")):
        axes.barh([index + shift for index in range(len(rows))], values, 0.4, label=label, color=colour)
    for index, row in enumerate(rows):
        axes.annotate(f" {row[-1]}", (max(ours[index], theirs[index]), index), va="center", fontsize=8)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows], fontsize=8)
    axes.set(title=title.replace("`", ""), ylim=(len(rows) - 0.4, -0.6), xlabel="less is better")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    axes.margins(x=0.1)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)
