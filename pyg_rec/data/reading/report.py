"""Report which columns were used and which rows were left out, as a dict and as text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pyg_rec._wording import argument, named, worded
from pyg_rec.data.graph import EDGE, event_types, graph_size, has_log
from pyg_rec.data.reading.columns import matches
from pyg_rec.data.reading.rows import Rows, left_out_labels

if TYPE_CHECKING:
    from torch_geometric.data import HeteroData

Report = dict[str, int | str | list[str]]
_LISTED = 12
_MANY_REPEATS = 0.1  # As a share of the rows.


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
        "merged_repeats": 0 if has_log(graph) else int(rows.keep.sum()) - num_pairs,
        "events": [
            f"{way[1]} {graph[way].num_edges:,}"
            for way in event_types(graph)
            if "event" in rows.positions
        ],
        "dropped_rare": num_pairs - edges,
        "doubts": rows.notes,
        "warnings": rows.warnings,
    }
    if "time" not in rows.positions and (times := matches(table.names or [], "time")):
        optional["unused_time_column"] = table.label(times[0])
    if "event" not in rows.positions and (kinds := matches(table.names or [], "event")):
        optional["unused_event_column"] = table.label(kinds[0])
    return report | {key: value for key, value in optional.items() if value}


def has_numbered_users(graph: HeteroData) -> bool:
    """Whether the users are only the numbers of baskets, which mean nothing in another table."""
    return hasattr(graph, "read_options") and "user" not in graph.read_options["positions"]


def describe(graph: HeteroData) -> str:
    report = graph.read_report
    columns = ", ".join(
        argument(role, report[f"{role}_column"])
        for role in ("user", "item", "time", "weight", "rating", "event")
        if f"{role}_column" in report
    )
    unit = "entries" if "layout" in report else "rows"
    lines = [
        f"Read {report['rows']:,} {unit} of {report['source']}{columns and ' with '}{columns}: "
        + ", ".join(f"{report[count]:,} {count}" for count in ("users", "items", "interactions"))
    ]
    lines += [
        f"left out {what}: {report[key]:,}"
        for key, what in left_out_labels().items()
        if key in report
    ]
    if "merged_repeats" in report:
        lines.append(f"merged rows that repeat a user-item pair: {report['merged_repeats']:,}")
        is_many = report["merged_repeats"] >= _MANY_REPEATS * report["rows"]
        if is_many and "unused_event_column" not in report:
            lines[-1] += f"; to predict repeat purchases, pass {argument('repeats', True)}"
    if "events" in report:
        lines.append(f"rows by event type: {', '.join(report['events'])}")
    if "unused_event_column" in report:
        event = argument("event", report["unused_event_column"])
        lines.append(
            "every event type counts as an interaction; to predict only some, such as purchases, "
            f"pass {event} and {argument('target')}"
        )
    lines += report.get("doubts", [])
    if "unused_time_column" in report and not graph.ordered:
        time = argument("time", report["unused_time_column"])
        lines.append(
            f"the times are not used; pass {time} to validate on each user's latest interactions"
        )
    tables = [side for side in ("item", "user") if f"{side}_table" in report]
    return "\n".join(
        ["\n  ".join(lines), *(describe_table(s, report[f"{s}_table"]) for s in tables)]
    )


def describe_table(side: str, report: dict[str, Any]) -> str:
    lines = [
        f"Read {report['rows']:,} {side}s of {report['source']}, with their ids in "
        f"{report['id_column']!r}",
        f"features: {grouped_columns(report['features']) or 'none'}",
    ]
    if report["left_out"]:
        lines.append(f"left out of the features: {grouped_columns(report['left_out'])}")
    counts = {
        "new": f"{side}s in this table that have no interactions",
        "without_row": f"{side}s in the log that are not in this table",
        "repeated_rows": "merged duplicate rows",
        "other_rows": f"left out rows with no id, totals, or ids in {named(f'drop_{side}s')}",
    }
    lines += [f"{what}: {report[key]:,}" for key, what in counts.items() if report.get(key)]
    if side == "item" and report.get("without_row"):
        lines.append(discontinued_note())
    return "\n  ".join(lines)


def discontinued_note() -> str:
    allow_list = worded("its ids to recommend as items=", "it to recommend as --among")
    return (
        "items that are not in the catalogue can still be recommended; if they are discontinued, "
        f"take today's catalogue and pass {allow_list}"
    )


def grouped_columns(labels: dict[str, str]) -> str:
    """Return "title, plot (text); price (number)"."""
    groups = []
    for label in dict.fromkeys(labels.values()):
        names = [name for name, own in labels.items() if own == label]
        rest = f" and {len(names) - _LISTED:,} more" * (len(names) > _LISTED)
        groups.append(f"{', '.join(names[:_LISTED])}{rest} ({label})")
    return "; ".join(groups)
