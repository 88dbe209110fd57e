"""What was chosen and what was left out, as a record and as a note."""

from torch_geometric.data import HeteroData

from pyg_rec.data.graph import EDGE, graph_size
from pyg_rec.data.reading.columns import matches
from pyg_rec.data.reading.rows import LEFT_OUT, Rows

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
