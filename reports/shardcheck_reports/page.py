"""One self-contained HTML page: no scripts, and nothing to fetch."""

import base64
import io
import warnings
from html import escape

import matplotlib

from shardcheck_reports import call_figures, value_figures
from shardcheck_reports.ranks import Json

MOST_DRAWN = 12
FIGURES = (
    ("Last calls", call_figures.timeline),
    ("Who waits for whom", call_figures.wait_graph),
    ("Mesh", value_figures.mesh),
    ("Largest errors", value_figures.error_map),
    ("Against the oracle", value_figures.curves),
)
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 1.5rem auto;
       padding: 0 1rem; color: #1c2430; background: #fff; overflow-wrap: anywhere; }
h2 { margin-bottom: .3rem; } h3 { margin: 1rem 0 .2rem; font-size: 1rem; }
img { max-width: 100%; }
table { border-collapse: collapse; }
th, td { text-align: left; vertical-align: top; padding: .1rem 1rem .1rem 0; }
th { font-weight: 500; color: #556070; white-space: nowrap; }
td { white-space: pre-wrap; }
.box { border-left: 4px solid #54a24b; background: #f6f8fa; padding: .5rem 1rem; margin: .5rem 0; }
.bad { border-color: #d1495b; }
"""


def table(rows: list[tuple[str, str]]) -> str:
    cells = (f"<tr><th>{escape(label)}</th><td>{escape(text)}</td></tr>" for label, text in rows)
    return f"<table>{''.join(cells)}</table>"


def box(title: str, rows: list[tuple[str, str]], *, bad: bool) -> str:
    return f'<div class="box{" bad" * bad}"><strong>{escape(title)}</strong>{table(rows)}</div>'


def headline(finding: Json) -> str:
    step = None if finding["step"] is None else f"step {finding['step']}"
    place = ", ".join(filter(None, [step, finding["site"], finding["tensor"]]))
    return f"{finding['kind'].upper()}  {place}"


def title_of(result: Json) -> str:
    point = (f" {axis}={value}" for axis, value in result.get("parallel", {}).items())
    return str(result["name"]) + "".join(point)


def figures(result: Json) -> str:
    """As images, in which users' text cannot become markup."""
    parts = []
    for title, draw in FIGURES:
        with matplotlib.rc_context(), warnings.catch_warnings():
            matplotlib.rc("text", parse_math=False)
            matplotlib.rc("svg", hashsalt="shardcheck")  # the same results give the same page
            matplotlib.rc("font", size=9)
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure = draw(result)
            if figure is None:
                continue
            image = io.BytesIO()
            figure.savefig(image, format="svg", metadata={"Date": None})
        source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
        parts.append(f'<h3>{title}</h3><img alt="{title}" src="{source}">')
    return "".join(parts)


def section(result: Json, *, drawn: bool) -> str:
    parts = [f"<h2>{escape(title_of(result))}</h2>"]
    for finding in result["findings"]:
        rows = [(row["label"], row["text"]) for row in finding["details"]]
        parts.append(box(headline(finding), rows or [("", finding["message"])], bad=True))
    rows = [("run", f"{result['world_size']:,} ranks, {result['backend']}")]
    rows += [("not as expected", text) for text in result["surprises"]]
    rows += [("note", text) for text in result["notes"]]
    rows.append(("reproduce", result["command"]))
    if result["findings"]:
        parts.append(table(rows + [("outcome", "as expected")] * result["as_expected"]))
    else:
        parts.append(box(result["verdict"].upper(), rows, bad=not result["as_expected"]))
    if drawn and result.get("drawing"):
        parts.append(figures(result))
    return "".join(parts)


def render_page(document: Json) -> str:
    errors = document.get("errors", [])
    results = sorted(document["results"], key=lambda r: (r["as_expected"], not r["findings"]))
    # A sweep's thousands of passes get a row each.
    told = [r for r in results if len(results) <= MOST_DRAWN or not r["as_expected"]]
    listed = results[len(told) :]
    parts = []
    if len(results) + len(errors) > 1:
        expected = sum(result["as_expected"] for result in results)
        parts.append(f"<p>{expected:,} of {len(results) + len(errors):,} as expected.</p>")
    parts += [section(result, drawn=i < MOST_DRAWN) for i, result in enumerate(told)]
    parts += [box(error["file"], [("error", error["message"])], bad=True) for error in errors]
    if listed:
        rows = [
            (title_of(r), headline(r["findings"][0]) if r["findings"] else "clean") for r in listed
        ]
        parts.append(f"<h2>As expected</h2>{table(rows)}")
    name = results[0]["name"] if len(results) == 1 else "results"
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>shardcheck: {escape(name)}</title><style>{STYLE}</style></head>"
        f"<body>{''.join(parts)}</body></html>\n"
    )
