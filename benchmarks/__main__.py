"""python -m benchmarks DATA [NAME ...] prints each benchmark as a Markdown table."""

import os
from importlib import import_module
from pathlib import Path

import click

BENCHMARKS = {
    "fill": ["accuracy", "harder", "confidence", "speed"],
    "series": ["accuracy", "long_gaps", "earlier_rows"],
    "series_peers": ["published", "smoothers"],
    "series_flows": ["speed", "memory"],
    "rules": ["exactness", "error", "discovery", "banff", "flow"],
    "policy": ["abstaining", "outages"],
    "knn": ["accuracy", "speed", "shapes"],
    "pipeline": ["postgres", "databases", "size", "incremental", "dask"],
    "moves": ["million", "size"],
    "breadth": ["shapes", "growth", "operations", "commands"],
    "published": ["lda", "california"],
}
NAMES = [f"{module}.{name}" for module, names in BENCHMARKS.items() for name in names]


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("only", nargs=-1, type=click.Choice([*BENCHMARKS, *NAMES]))
def main(data, only):
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they slow the peers
        os.environ.pop(setting, None)
    for name in NAMES:
        module, function = name.split(".")
        if not only or {name, module} & set(only):
            for title, table in getattr(import_module(f"benchmarks.{module}"), function)(data):
                print(f"\n### {title} ({name})\n\n{as_markdown(table)}", flush=True)


def as_markdown(table):
    def brief(cell):
        if isinstance(cell, str) or cell != cell:
            return cell if cell == cell else ""
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}" if cell >= 1 else f"{cell:.3f}"

    return table.map(brief).to_markdown(disable_numparse=True)


if __name__ == "__main__":
    main()
