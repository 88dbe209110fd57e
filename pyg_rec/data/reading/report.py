"""What was chosen and what was left out, as a record and as a note."""

import json
from typing import Any

from torch_geometric.data import HeteroData

from pyg_rec.data.graph import EDGE, graph_size
from pyg_rec.data.reading.columns import matches
from pyg_rec.data.reading.rows import LEFT_OUT, Rows
from pyg_rec.data.reading.table import Request

Report = dict[str, int | str | list[str]]


def make_report(rows: Rows, graph: HeteroData, num_pairs: int) -> Report:
    """``num_pairs`` is the number of edges before the k-core."""
    table, edges = rows.table, graph[EDGE].num_edges
    report: Report = {"source": table.name, "rows": len(rows.keep)}
    report |= {f"{role}_column": table.label(at) for role, at in rows.positions.items()}
    report["users"], report["items"] = graph_size(graph)
    report["interactions"] = edges
    optional: Report = {
        "layout": rows.request.layout.replace("long", "lists") if rows.is_reshaped else "",
        "title_rows": table.title_rows,
        **{f"dropped_{reason}": count for reason, count in rows.dropped.items()},
        "merged_repeats": int(rows.keep.sum()) - num_pairs,
        "dropped_rare": num_pairs - edges,
        "doubts": rows.notes,
        "warnings": rows.warnings,
    }
    if "time" not in rows.positions and (times := matches(table.names or [], "time")):
        optional["unused_time_column"] = table.label(times[0])
    return report | {key: value for key, value in optional.items() if value}


def reading_record(rows: Rows, filters: dict[str, Any]) -> dict[str, Any]:
    """How the table was read, in plain values, so that a model can read later tables alike."""
    asked, default, names = vars(rows.request), vars(Request({})), rows.table.names
    given = {
        name: asked[name] for name in asked if name != "columns" and asked[name] != default[name]
    }
    if rows.request.layout == "wide" and "weight" in rows.request.columns:
        given["weight"] = "value"
    record = {
        "arguments": given | {name: value for name, value in filters.items() if value is not None},
        "positions": rows.positions,
        "names": {role: names[at] for role, at in rows.positions.items()} if names else {},
        "width": rows.table.width,
    }
    return json.loads(json.dumps(record, default=int))  # NumPy's integers.


def describe(graph: HeteroData) -> str:
    report = graph.read_report
    columns = ", ".join(
        f"{role}={report[f'{role}_column']!r}"
        for role in ("user", "item", "time", "weight", "rating")
        if f"{role}_column" in report
    )
    unit = "entries" if "layout" in report else "rows"
    lines = [
        f"Read {report['rows']:,} {unit} of {report['source']}{columns and ' with '}{columns}: "
        + ", ".join(f"{report[count]:,} {count}" for count in ("users", "items", "interactions"))
    ]
    lines += [
        f"left out {what}: {report[key]:,}" for key, what in LEFT_OUT.items() if key in report
    ]
    if "merged_repeats" in report:
        lines.append(f"repeats of a pair merged: {report['merged_repeats']:,}")
    lines += report.get("doubts", [])
    if "unused_time_column" in report and not graph.ordered:
        lines.append(f"pass time={report['unused_time_column']!r} to validate on the latest items")
    return "\n  ".join(lines)
