"""Draws cost against cluster size. It needs matplotlib.

python -m benchmarks.scale.plot OUTPUT.png RESULT.json...

Each result is what `python -m benchmarks.scale --json` prints.
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

PANELS = {
    "Memory at rest, MiB": ("idle", "mib"),
    "Processor at rest, % of a core": ("idle", "cpu_percent"),
    "First start to deciding, s": ("first_start", "deciding_s"),
}


def draw(results):
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    results = sorted(results, key=lambda result: result["load"]["nodes"])
    attended = [one for one in results if one["load"]["agents"] == one["load"]["nodes"]]
    watched = [one for one in results if one not in attended]
    lines = {"Watches": watched, "Watches, and an agent on each node": attended}
    for axes, (title, (row, key)) in zip(figure.subplots(1, 3), PANELS.items(), strict=True):
        for label, runs in lines.items():
            sizes = [run["load"]["nodes"] for run in runs]
            axes.plot(sizes, [run[row][key] for run in runs], marker="o", label=label)
        axes.set(title=title, xlabel="Nodes", xlim=0, ylim=0, xticks=range(0, 16_001, 4000))
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("results", type=Path, nargs="+")
    args = parser.parse_args()
    draw([json.loads(path.read_text()) for path in args.results]).savefig(args.output)


if __name__ == "__main__":
    main()
