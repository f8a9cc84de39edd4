"""Draws layer.png, the README's plot, from the table of the layer at each size in performance.md."""

from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent


def read_table() -> dict[str, list[str]]:
    """The cells of each row, under the row's first cell."""
    text = (DOCS / "performance.md").read_text()
    lines = text[text.index("| Tokens |") :].partition("\n\n")[0].splitlines()
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines if "---" not in line]
    return {name: cells for name, *cells in rows}


def main() -> None:
    table = read_table()
    tokens = table.pop("Tokens")
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    figure.suptitle("A layer of Llama-3-8B's shape without attention, on one H200")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, scales in zip(panels, ("Row scales", "128x128 scales"), strict=True):
        for name, cells in table.items():
            kind, _, rival = name.partition(", ")
            if kind == scales:
                axes.plot(tokens, [float(cell) for cell in cells], marker="o", label=rival)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(title=scales, xlabel="Tokens", ylim=(0.5, 2))
        axes.grid(axis="y", color="#e6e6e6")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(loc="lower center", ncols=2, frameon=False)
    panels[0].set_ylabel("fp8mm is this many times as fast")
    figure.savefig(DOCS / "layer.png", dpi=110)


if __name__ == "__main__":
    main()
