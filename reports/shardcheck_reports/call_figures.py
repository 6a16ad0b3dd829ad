"""The timeline of calls and the wait graph. A lane stands for ranks that behave alike."""

import math

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from shardcheck_reports.ranks import ROLE_COLOURS, Json, gravest_role, name_ranks, roles

MOST_LANES = 20
MOST_NODES = 10
TICKS_SHOWN = 40
OP_COLOURS = {
    "all_reduce": "#4c78a8",
    "reduce": "#9ecae9",
    "reduce_scatter": "#72b7b2",
    "all_gather": "#54a24b",
    "broadcast": "#88d27a",
    "all_to_all": "#b279a2",
    "send": "#f58518",
    "recv": "#ffbf79",
}
OTHER_COLOUR = "#bab0ac"


def lanes_by_interest(result: Json) -> list[int]:
    """Indices of lanes: the accused, then those that wait for them, and so on outwards."""
    drawing, role_of = result["drawing"], roles(result)
    every = range(len(drawing["lanes"]))
    role = [gravest_role(lane["ranks"], role_of) for lane in drawing["lanes"]]
    order = [lane for lane in every if role[lane] == "culprit"]
    order += [lane for lane in every if role[lane] == "suspect"]
    for lane in order:  # grows as it goes
        for wait in drawing["waits"]:
            if wait["on_lane"] == lane and wait["lane"] not in order:
                order.append(wait["lane"])
    return order + [lane for lane in every if lane not in order]


def timeline(result: Json) -> Figure | None:
    every = result["drawing"]["lanes"]
    lanes = [every[index] for index in sorted(lanes_by_interest(result)[:MOST_LANES])]
    ends = [lane["calls"][-1]["end"] for lane in lanes if lane["calls"]]
    if not ends:
        return None
    left = max(0, min(max(ends) - TICKS_SHOWN, min(ends) - 5))
    right = max(ends) + (max(ends) - left) * 0.55  # room for the name of a stuck call
    figure = Figure(figsize=(10, 1.4 + 0.36 * len(lanes)), layout="constrained")
    axes = figure.subplots()
    seen: dict[str, str] = {}
    for row, lane in enumerate(lanes):
        done = [call for call in lane["calls"] if not call["stuck"] and call["end"] > left]
        colours = [seen.setdefault(c["op"], OP_COLOURS.get(c["op"], OTHER_COLOUR)) for c in done]
        spans = [(call["start"], call["end"] - call["start"]) for call in done]
        axes.broken_barh(spans, (row - 0.35, 0.7), facecolors=colours, edgecolor="white")
        stuck = next((call for call in lane["calls"] if call["stuck"]), None)
        if stuck:
            start = max(stuck["start"], left)
            axes.barh(row, right - start, 0.7, start, color="#fbe3e6", edgecolor="#d1495b")
            label = " ".join(filter(None, [stuck["op"], stuck["site"] and f"at {stuck['site']}"]))
            step = f", step {stuck['step']}" if stuck["step"] else ""
            axes.text(start, row, f" stuck in {label}{step}", va="center", size=8, clip_on=True)
        elif lane["calls"]:
            axes.text(lane["calls"][-1]["end"], row, f" {lane['ending']}", va="center", size=8)
    axes.set_yticks(range(len(lanes)), [name_ranks(lane["ranks"]) for lane in lanes], size=8)
    role_of = roles(result)
    for tick, lane in zip(axes.get_yticklabels(), lanes, strict=True):
        if gravest_role(lane["ranks"], role_of) == "culprit":
            tick.set(color=ROLE_COLOURS["culprit"], weight="bold")
    axes.set(xlim=(left, right), ylim=(len(lanes) - 0.5, -0.5), xlabel="logical time")
    if len(every) > len(lanes):
        axes.set_title(f"{len(lanes)} of {len(every)} kinds of rank", size=9)
    handles = [Patch(color=colour, label=op) for op, colour in seen.items()]
    if handles:
        figure.legend(handles=handles, loc="outside upper center", ncols=9, frameon=False)
    return figure


def wait_graph(result: Json) -> Figure | None:
    lanes, waits = result["drawing"]["lanes"], result["drawing"]["waits"]
    involved = {wait[end] for wait in waits for end in ("lane", "on_lane")}
    shown = [lane for lane in lanes_by_interest(result) if lane in involved][:MOST_NODES]
    if not shown:
        return None
    figure = Figure(figsize=(10, 2.2 if len(shown) <= 2 else 5), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(-1.45, 1.45), ylim=(-1.25, 1.25))
    axes.axis("off")
    turn = 2 * math.pi / len(shown)
    place = {lane: (math.cos(i * turn), math.sin(i * turn)) for i, lane in enumerate(shown)}
    role_of = roles(result)
    boxes = {}
    for lane in shown:
        ranks = lanes[lane]["ranks"]
        call = next((wait["call"] for wait in waits if wait["lane"] == lane), None)
        state = f"waits in {call}" if call else lanes[lane]["ending"]
        style = {"boxstyle": "round,pad=0.5", "fc": ROLE_COLOURS[gravest_role(ranks, role_of)]}
        text = f"{name_ranks(ranks)}\n{state}"
        boxes[lane] = axes.text(*place[lane], text, ha="center", va="center", size=9, bbox=style)
    for wait in waits:
        source, target = wait["lane"], wait["on_lane"]
        if source not in place or target not in place:
            continue
        if source == target:
            boxes[source].set_text(boxes[source].get_text() + "\nfor each other")
            continue
        arrow = {
            "arrowstyle": "-|>",
            "connectionstyle": "arc3,rad=0.12",
            "patchA": boxes[source].get_bbox_patch(),
            "patchB": boxes[target].get_bbox_patch(),
        }
        axes.annotate("", place[target], place[source], arrowprops=arrow, zorder=4)
    if len(involved) > len(shown):
        axes.set_title(f"{len(shown)} of {len(involved)} kinds of rank", size=9)
    return figure
