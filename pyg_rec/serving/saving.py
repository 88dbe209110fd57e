"""A ``Recommender`` to one file, and back."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from pyg_rec._devices import DeviceName, checked_device
from pyg_rec.data.matrices import seen_matrix
from pyg_rec.nn.model import Model
from pyg_rec.nn.records import module_record, restore_module
from pyg_rec.ops.modes import full_precision
from pyg_rec.recipes.base import Fitted
from pyg_rec.sampling.base import Sampler
from pyg_rec.sampling.batch import Batch
from pyg_rec.scoring.scorer import scorer_on
from pyg_rec.serving.recommender import Recommender
from pyg_rec.serving.records.graph import graph_record, restore_graph
from pyg_rec.serving.records.recipe import recipe_record, restore_recipe
from pyg_rec.serving.records.scorer import restore_scorer, scorer_record
from pyg_rec.storage.atomic import StrPath
from pyg_rec.storage.file import read_file, reading, write_file
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import plain_rows
from pyg_rec.training.settings import Loss

KIND = "model"


def save_recommender(recommender: Recommender, path: StrPath) -> None:
    fitted = recommender._fitted
    content = {
        "recipe": recipe_record(fitted.recipe),
        "graph": graph_record(recommender._graph),
        "scorer": scorer_record(fitted.scorer),
        "module": None if fitted.model is None else module_record(fitted.model, recommender._graph),
        "history": plain_rows(fitted.history),
    }
    # Outside the graph's record, whose checksum identifies a checkpoint.
    if (options := getattr(recommender._graph, "read_options", None)) is not None:
        content["reading"] = options
    write_file(path, KIND, content)


def restore_read_options(record: Tree) -> Tree:
    for key, kind in {"arguments": dict, "positions": dict, "names": dict, "width": int}.items():
        if not isinstance(record[key], kind):
            raise ValueError(f"it is damaged: the {key} of its table are {record[key]!r}")
    return record


def load_recommender(
    path: StrPath,
    *,
    device: DeviceName = "cpu",
    module: Model | None = None,
    loss: str | Loss | None = None,
    sampler: Sampler | None = None,
    extra_loss: Callable[[Model, HeteroData, Batch], Tensor] | None = None,
) -> Recommender:
    """Open a model that ``save`` wrote. It needs no training data, and runs no code from the file.

    Args:
        path: The file. The model does not need it afterwards.
        device: Where it is to run, wherever it was trained.
        module: For a model with an encoder or a decoder of your own, a ``Model`` that is built as
            the saved one was. It is given the file's weights, and moved to ``device``.
        loss: Your own loss, if the model was trained with one. Only further training needs it.
        sampler: Your own sampler, likewise.
        extra_loss: Your own extra term, likewise.
    """
    if module is not None and not isinstance(module, Model):
        raise TypeError(
            f"module must be a pyg_rec.nn.Model(encoder, decoder), got {type(module).__name__}"
        )
    functions = {"loss": loss, "sampler": sampler, "extra_loss": extra_loss}
    supplied = {name: function for name, function in functions.items() if function is not None}
    device = checked_device(device)
    content = read_file(path, KIND).content
    with reading(path, KIND), torch.inference_mode(False), full_precision():
        if module is not None:
            module.cpu()
        graph = restore_graph(content["graph"])
        if "reading" in content:
            graph.read_options = restore_read_options(content["reading"])
        seen = seen_matrix(graph)
        scorer, model = restore_scorer(content["scorer"], seen, module), None
        if content["module"] is not None:
            model = restore_module(content["module"], graph, module)
        elif module is not None:
            raise ValueError(f"module= was given, but {content['recipe']['name']} has no module")
        recipe = restore_recipe(content["recipe"], model, supplied)
        history = plain_rows(content["history"])
    with torch.inference_mode(False):  # A full card is no fault of the file's.
        if model is not None:
            model.to(device)
        fitted = Fitted(scorer_on(scorer, device), recipe, history, model)
        return Recommender._of(fitted, graph)
