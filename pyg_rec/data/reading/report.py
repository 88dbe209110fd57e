"""What was chosen and what was left out, as a record and as a note."""

from torch_geometric.data import HeteroData

from pyg_rec.data.graph import EDGE, graph_size
from pyg_rec.data.reading.columns import matches
from pyg_rec.data.reading.rows import Rows

Report = dict[str, int | str | list[str]]
LEFT_OUT = {
    "title_rows": "rows above the table",
    "dropped_empty": "empty rows, or rows with neither user nor item",
    "dropped_no_id": "rows with no user or no item",
    "dropped_repeated_header": "repeats of the header",
    "dropped_totals": "totals and footers",
    "dropped_users": "rows of drop_users",
    "dropped_items": "rows of drop_items",
    "dropped_invalid": "rows with an invalid time, weight or rating",
    "dropped_low_rating": "rows below min_rating",
    "dropped_rare": "interactions below min_interactions",
}


def make_report(rows: Rows, graph: HeteroData, num_pairs: int, doubts: list[str]) -> Report:
    """``num_pairs`` is the number of edges before the k-core."""
    table, edges = rows.table, graph[EDGE].num_edges
    report: Report = {"source": table.name, "rows": len(rows.keep)}
    report |= {f"{role}_column": table.label(at) for role, at in rows.positions.items()}
    report["users"], report["items"] = graph_size(graph)
    report["interactions"] = edges
    optional: Report = {
        "title_rows": table.title_rows,
        **{f"dropped_{reason}": count for reason, count in rows.dropped.items()},
        "merged_repeats": int(rows.keep.sum()) - num_pairs,
        "dropped_rare": num_pairs - edges,
        "doubts": doubts,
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
    lines = [
        f"Read {report['rows']:,} rows of {report['source']} with {columns}: {report['users']:,} "
        f"users, {report['items']:,} items, {report['interactions']:,} interactions"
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
