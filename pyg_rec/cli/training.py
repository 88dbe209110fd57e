"""The fits behind the ``fit`` command: one to measure, and one on everything to save."""

from dataclasses import replace
from pathlib import Path

import typer
from torch_geometric.data import HeteroData

from pyg_rec.api.evaluating import Metrics, cutoffs, summary
from pyg_rec.api.holdout import aligned_test, hold_out
from pyg_rec.api.interruption import best_so_far, open_checkpoint
from pyg_rec.cli.messages import tell
from pyg_rec.cli.outputs import save_model
from pyg_rec.cli.ranks import explaining_termination
from pyg_rec.cli.sources import Loaded
from pyg_rec.data.graph import EDGE, positive_pairs
from pyg_rec.evaluation.protocols import measure
from pyg_rec.recipes.base import Fitted, Recipe, fit_recipe
from pyg_rec.serving import Recommender
from pyg_rec.training.loop import Run

_INTERRUPTED = 130  # What a shell reports for Ctrl-C.


@explaining_termination()
def fit_and_measure(
    recipe: Recipe,
    loaded: Loaded,
    run: Run,
    *,
    metric: str,
    k: list[int] | None,
    checkpoint: Path | None,
    out: Path | None,
) -> tuple[Recipe, tuple[Metrics, str] | None]:
    """The settled recipe; and the figures and where they were measured, if any were."""
    graph = loaded.graph
    train, test, split = loaded.train, loaded.test, loaded.test_name
    if test is None:
        carved, rest, split = hold_out(graph, "full", run.seed)
        if positive_pairs(rest).size(1):
            train, test = carved, rest
    held_out = None if test is None else aligned_test(train, test)
    if checkpoint is not None:
        opened = open_checkpoint(
            checkpoint,
            recipe,
            train,
            refit_on=None if train is graph else graph,
            metric=metric,
            seed=run.seed,
            group=run.group,
        )
        run = replace(run, checkpoint=opened)

    try:
        fitted = fit_recipe(recipe, train, run, metric)
        chosen, again, history = fitted.recipe, fitted.for_refit(), fitted.history
        if out is not None and train is graph:
            _save(fitted, graph, run, out)  # First, so that a failure in measuring loses nothing.
        metrics = None
        if held_out is not None:
            metrics = summary(measure(fitted.scorer, held_out, cutoffs(k, "full")))
        if out is not None and train is not graph:
            del fitted, held_out  # The refit should not have to share memory with them.
            if run.progress:
                tell(f"Refitting on all {graph[EDGE].num_edges:,} interactions")
            _save(replace(again.fit(graph, run), history=history), graph, run, out)
    except KeyboardInterrupt:
        _keep_best(run, graph, out)
        raise typer.Exit(_INTERRUPTED) from None
    return chosen, None if metrics is None else (metrics, split)


def _keep_best(run: Run, graph: HeteroData, out: Path | None) -> None:
    if out is None or (best := best_so_far(run.best, graph)) is None:
        tell("warning: interrupted")
        return
    _save(best, graph, run, out)
    tell(
        f"warning: interrupted; saved the best model so far, from epoch {run.best.epoch} of "
        f"{best.recipe.name}, to {out}"
    )


def _save(fitted: Fitted, graph: HeteroData, run: Run, out: Path) -> None:
    if run.group is None or run.group.is_main:
        save_model(Recommender._of(fitted, graph), out)
