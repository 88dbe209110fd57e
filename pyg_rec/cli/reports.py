"""Metrics as the commands print them."""

import json
from typing import TYPE_CHECKING, Any

from typer import echo

if TYPE_CHECKING:
    from pyg_rec import Comparison, Metrics

_LEADING = {
    "hit_ratio": "share of users with a held-out item in their top {}",
    "recall": "share of a user's held-out items in their top {}",
    "ndcg": "how near the top the held-out items rank, from 0 to 1",
}


def print_json(report: dict[str, Any]) -> None:
    """Print ``report`` with null for NaN, which JSON does not have."""
    echo(json.dumps(json.loads(json.dumps(report), parse_constant=lambda _: None)))


def print_metrics(metrics: "Metrics", split: str) -> None:
    """Print every metric, and then the segments."""
    _print_heading(split, metrics.users, metrics.protocol)
    width = max(15, *map(len, metrics))
    for name, value in metrics.items():
        echo(f"  {name:<{width}}{value:10.4f}")
    if len(segments := metrics.segments[metrics.segments.users > 0]) > 1:
        shown = segments.filter(regex="^(users|pairs|(recall|ndcg)@.*)$").rename_axis(None)
        echo("By segment, including the users and items that the metrics above leave out:")
        echo(_indented(shown.to_string(float_format="{:.4f}".format)))


def print_fit(result: "Comparison", *, all_metrics: bool) -> None:
    """Print the fitted recipe's main metrics with their meanings, beside the baseline's."""
    from pyg_rec.api.comparison import by_segment
    from pyg_rec.evaluation.segments import ALL_USERS, NEW_USERS

    runs = result.runs.set_index("recipe").filter(like="@")
    _print_heading(result.measured_on, result.per_user.user.nunique(), result.protocol)
    meanings = {
        name: meaning.format(name.partition("@")[2])
        for stem, meaning in _LEADING.items()
        for name in runs
        if name.startswith(f"{stem}@")
    }
    names = [*meanings, *(name for name in runs if all_metrics and name not in meanings)]
    header, *rows = (
        runs[names].T.rename_axis(columns=None).to_string(float_format="{:.4f}".format).splitlines()
    )
    echo(f"  {header}")
    for name, row in zip(names, rows, strict=True):
        echo(f"  {row}  {meanings.get(name, '')}".rstrip())
    metric = result._lead_metric
    for verdict in result.differences(metrics=metric).verdict:
        echo(verdict)
    new, everyone = (result.segments.loc[segment] for segment in (NEW_USERS, ALL_USERS))
    if 0 < (count := new.users.iloc[0]) < everyone.users.iloc[0]:
        values = " and ".join(f"{value:.4f} with {label}" for label, value in new[metric].items())
        echo(
            f"{count:,.0f} new users, with {new.pairs.iloc[0] / everyone.pairs.iloc[0]:.0%} of the "
            f"held-out interactions, are not counted above. Their {metric} is {values}."
        )
    if all_metrics:
        echo(by_segment(result.segments, metric))
    else:
        echo("For more metrics, and results by user and item segment, pass --all-metrics.")


def _print_heading(split: str, users: int, protocol: str) -> None:
    from pyg_rec.evaluation.protocols import FULL_RANKING, in_words

    how = "ranked among all items" if protocol == FULL_RANKING else f"by {in_words(protocol)}"
    echo(f"Tested on {split} ({users:,} users), {how}:")


def _indented(text: str) -> str:
    return "\n".join(f"  {line}" for line in text.splitlines())
