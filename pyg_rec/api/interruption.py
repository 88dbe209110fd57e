"""What is left of a fit that is cut short: a checkpoint to resume, and the best model so far."""

from functools import partial

from torch_geometric.data import HeteroData

from pyg_rec._random import seeded
from pyg_rec.data.graph import positive_pairs
from pyg_rec.nn.inference import model_scorer
from pyg_rec.nn.records import architecture_record
from pyg_rec.ops.modes import training_mode
from pyg_rec.recipes.base import Fitted, Recipe
from pyg_rec.recipes.gradient import Custom, GradientRecipe
from pyg_rec.serving.records.graph import graph_record
from pyg_rec.serving.records.recipe import recipe_record
from pyg_rec.storage.atomic import StrPath
from pyg_rec.storage.tree import PackedTree
from pyg_rec.training.checkpoint import Checkpoint
from pyg_rec.training.distributed.checkpoint import DistributedCheckpoint
from pyg_rec.training.distributed.process_group import Group
from pyg_rec.training.stopping import BestSoFar


@training_mode()
def open_checkpoint(
    path: StrPath,
    recipe: Recipe,
    graph: HeteroData,
    *,
    val: HeteroData | None = None,
    refit_on: HeteroData | None = None,
    metric: str,
    seed: int,
    group: Group | None = None,
) -> Checkpoint:
    """``refit_on`` is the graph of a second fit that the same file is to cover."""
    identity = {"recipe": recipe.name, "seed": int(seed), "metric": metric}
    identity |= {f"setting {name}": v for name, v in recipe_record(recipe)["settings"].items()}
    graphs = {"training data": graph, "validation data": val, "data to refit on": refit_on}
    identity |= {name: _fingerprint(data) for name, data in graphs.items()}
    open_file = Checkpoint if group is None else partial(DistributedCheckpoint, group=group)
    if not isinstance(recipe, Custom):
        return open_file(path, identity)
    with seeded(seed):
        model = recipe.build(graph)
    checkpoint = open_file(path, identity | architecture_record(model, graph))
    checkpoint.share_start(model)
    return checkpoint


@training_mode()
def best_so_far(best: BestSoFar, graph: HeteroData) -> Fitted | None:
    """The best weights on the whole of ``graph``, or ``None`` if no epoch had ended."""
    recipe = best.settings
    if not isinstance(recipe, GradientRecipe):
        return None
    with seeded(0):  # Its random start is overwritten.
        model = recipe.build(graph)
    model.load_state_dict(best.weights)
    model.zero_grad()
    return Fitted(model_scorer(model.eval(), graph), recipe, best.history, model)


def _fingerprint(graph: HeteroData | None) -> str:
    if graph is None:
        return "absent"
    checksum = PackedTree(graph_record(graph)).checksum
    return f"{positive_pairs(graph).size(1):,} interactions (checksum {checksum[:16]})"
