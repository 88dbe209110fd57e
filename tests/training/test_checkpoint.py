import pytest
import torch
from torch_geometric.nn import SAGEConv

import pyg_rec
from pyg_rec.data import EDGE
from pyg_rec.nn import DotDecoder, HeteroEncoder, Model, Shallow, bpr_loss
from pyg_rec.storage.file import read_file, write_file
from tests.helpers import communities, planted, quiet_fit, same_weights

GRAPH = communities()
TRAIN, VAL, _ = planted()
STEPS = 3  # in an epoch of these graphs, with batches of 256


class Loss:
    """BPR that counts its steps, and is interrupted in one of them."""

    def __init__(self, interrupt_at=None):
        self.steps, self.interrupt_at = 0, interrupt_at

    def __call__(self, pos, neg):
        self.steps += 1
        if self.steps == self.interrupt_at:
            raise KeyboardInterrupt
        return bpr_loss(pos, neg)


def lazy_model():
    return Model(HeteroEncoder(GRAPH, [SAGEConv((-1, -1), 8)], 8), DotDecoder())


FITS = {
    "fixed epochs, with dropout": lambda: {"graph": GRAPH, "recipe": "ngcf", "epochs": 3},
    "early stopping": lambda: {"graph": TRAIN, "recipe": "mf", "val": VAL, "patience": 2},
    "validation and refit": lambda: {"graph": GRAPH, "recipe": "lightgcn", "max_epochs": 4},
    "pre-training": lambda: {"graph": GRAPH, "recipe": "neumf-pretrained", "epochs": 2},
    "own model": lambda: {"graph": GRAPH, "recipe": lazy_model(), "max_epochs": 3},
}


def fit(case, loss, start=0, **keywords):
    torch.manual_seed(start)
    return quiet_fit(**FITS[case](), loss=loss, lr=0.05, batch_size=256, **keywords)


def curves(model):
    return model.history.drop(columns="seconds").to_dict()


@pytest.mark.parametrize("case", FITS)
def test_a_fit_resumed_after_every_epoch_equals_an_uninterrupted_fit(case, tmp_path):
    counted = Loss()
    unbroken = fit(case, counted)
    # Each attempt finishes one epoch and dies in the next, so every epoch is resumed from.
    for attempt in range(counted.steps // STEPS - 1):
        with pytest.raises(KeyboardInterrupt):
            fit(case, Loss(STEPS + 2), attempt, checkpoint=tmp_path / "a", on_interrupt="raise")
    for steps_left in (STEPS, 0):
        loss = Loss()
        resumed = fit(case, loss, start=99, checkpoint=tmp_path / "a")
        assert loss.steps == steps_left
        assert same_weights(resumed.module, unbroken.module)
        assert curves(resumed) == curves(unbroken)
        assert resumed.recipe.epochs == unbroken.recipe.epochs
    assert resumed.history.seconds.is_monotonic_increasing


def test_a_checkpoint_keeps_a_callbacks_stop_and_its_history_columns(tmp_path):
    def callback(model, row):
        row["norm"] = model.encoder.user.detach().norm()
        return torch.tensor(row["epoch"]) == 2

    first = quiet_fit(GRAPH, "mf", epochs=5, callback=callback, checkpoint=tmp_path / "a")
    again = quiet_fit(GRAPH, "mf", epochs=5, checkpoint=tmp_path / "a")
    assert again.history.norm.tolist() == [float(norm) for norm in first.history.norm]
    assert len(again.history) == 2


def with_one_edge_moved():
    graph = TRAIN.clone()
    del graph["item", "rev_interacts", "user"]
    graph[EDGE].edge_index[1, 0] = (graph[EDGE].edge_index[1, 0] + 30) % 60
    return graph


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lr": 0.5}, "setting lr was 0.001 and not 0.5"),
        ({"seed": 1}, "seed was 0 and not 1"),
        ({"recipe": "lightgcn"}, "recipe was mf and not lightgcn"),
        ({"val": VAL}, "validation data was absent and not 90 interactions"),
        ({"graph": with_one_edge_moved()}, "training data was 540 interactions"),
    ],
)
def test_a_checkpoint_of_another_fit_is_refused_and_left_alone(change, cause, tmp_path):
    keywords = {"graph": TRAIN, "recipe": "mf", "epochs": 1, "checkpoint": tmp_path / "a"}
    quiet_fit(**keywords)
    before = (tmp_path / "a").read_bytes()
    with pytest.raises(ValueError, match=cause):
        quiet_fit(**keywords | change)
    assert (tmp_path / "a").read_bytes() == before


def test_another_architecture_is_refused(tmp_path):
    quiet_fit(GRAPH, Model(Shallow(90, 60, 4), DotDecoder()), epochs=1, checkpoint=tmp_path / "a")
    wider = Model(Shallow(90, 60, 8), DotDecoder())
    with pytest.raises(ValueError, match=r"encoder was .*'embedding_dim': 4"):
        quiet_fit(GRAPH, wider, epochs=1, checkpoint=tmp_path / "a")


def test_a_model_file_is_not_overwritten_by_a_checkpoint(tmp_path):
    quiet_fit(GRAPH, "popularity").save(tmp_path / "a")
    with pytest.raises(ValueError, match="is a pyg-rec model, not a checkpoint"):
        quiet_fit(GRAPH, "mf", epochs=1, checkpoint=tmp_path / "a")


def test_optimizer_state_of_another_shape_is_refused(tmp_path):
    case, path = "early stopping", tmp_path / "a"
    with pytest.raises(KeyboardInterrupt):
        fit(case, Loss(STEPS + 1), checkpoint=path, on_interrupt="raise")
    content = read_file(path, "checkpoint").content
    content["stages"][0]["optimizer"]["encoder.user"]["exp_avg"] = torch.zeros(2, 2)
    write_file(path, "checkpoint", content)
    with pytest.raises(ValueError, match=r"exp_avg of encoder\.user"):
        fit(case, Loss(), checkpoint=path)


def test_a_stage_is_never_given_the_record_of_another(tmp_path):
    case, path = "pre-training", tmp_path / "a"
    unbroken = fit(case, Loss(), checkpoint=path)
    content = read_file(path, "checkpoint").content
    del content["stages"][1]
    write_file(path, "checkpoint", content)
    assert same_weights(fit(case, Loss(), checkpoint=path).module, unbroken.module)


def test_stages_resume_from_records_in_any_position_and_keep_the_others(tmp_path):
    case, path = "validation and refit", tmp_path / "a"
    unbroken = fit(case, Loss(), checkpoint=path)
    content = read_file(path, "checkpoint").content
    trial, refit = content["stages"]
    other = trial | {"plan": trial["plan"] | {"lr": 7}}
    write_file(path, "checkpoint", content | {"stages": [other, refit]})
    assert same_weights(fit(case, loss := Loss(), checkpoint=path).module, unbroken.module)
    assert loss.steps == STEPS * len(trial["history"])
    plans = [stage["plan"] for stage in read_file(path, "checkpoint").content["stages"]]
    assert plans == [trial["plan"], other["plan"], refit["plan"]]


def test_a_checkpoint_that_cannot_be_written_does_not_end_the_fit(tmp_path):
    def take_the_disk(model, row):
        if row["epoch"] == 2:
            (tmp_path / "disk").rename(tmp_path / "elsewhere")

    (tmp_path / "disk").mkdir()
    with pytest.warns(UserWarning, match="training continues: cannot write"):
        model = quiet_fit(
            GRAPH, "mf", epochs=3, checkpoint=tmp_path / "disk/a", callback=take_the_disk
        )
    resumed = quiet_fit(GRAPH, "mf", epochs=3, checkpoint=tmp_path / "elsewhere/a")
    assert same_weights(resumed.module, model.module)


def test_ctrl_c_keeps_the_best_epoch_and_not_the_last():
    counted = Loss()
    unbroken = fit("early stopping", counted)
    with pytest.warns(UserWarning, match=f"best model so far, from epoch {unbroken.recipe.epochs}"):
        kept = fit("early stopping", Loss(counted.steps))
    assert len(kept.history) > kept.recipe.epochs
    assert same_weights(kept.module, unbroken.module)


def test_ctrl_c_early_in_a_refit_keeps_the_validated_weights_and_excludes_seen_items(tmp_path):
    trial = []

    def remember(model, row):
        if "ndcg@20" in row:
            trial.append((row["ndcg@20"], model.encoder.embedding.user.detach().clone()))

    with pytest.warns(UserWarning, match="interrupted"):
        kept = fit("validation and refit", Loss(5 * STEPS + 1), callback=remember)
    assert kept.recipe.epochs > 1
    assert kept.module.encoder.embedding.user.equal(max(trial, key=lambda pair: pair[0])[1])
    kept.save(tmp_path / "a")
    assert len(pyg_rec.load(tmp_path / "a").recommend(k=60)) == 90 * 60 - GRAPH[EDGE].num_edges


def test_ctrl_c_before_the_first_epoch_ends_raises():
    with pytest.raises(KeyboardInterrupt):
        fit("early stopping", Loss(2))
