"""The fitted base models of ``two-stage``, and the signals that are built from them."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_rec.baselines.content.scorer import ContentScorer
from pyg_rec.baselines.linear import LinearScorer
from pyg_rec.recipes.two_stage.content_signal import ContentSignal
from pyg_rec.recipes.two_stage.log_signals import LogModel, StartSignal
from pyg_rec.recipes.two_stage.order import OrderSignal
from pyg_rec.recipes.two_stage.sequence_signal import SequenceModel, SequenceSignal
from pyg_rec.recipes.two_stage.signals import (
    EmbeddingSignal,
    GraphSignal,
    LinearSignal,
    NearnessSignal,
    Signal,
)
from pyg_rec.recipes.two_stage.users import Users, entry_ages
from pyg_rec.scoring.base import (
    Context,
    restore_scorer,
    scorer_record,
)
from pyg_rec.scoring.dot import DotScorer
from pyg_rec.scoring.scorer import scorer_on
from pyg_rec.storage.tree import Tree
from pyg_rec.storage.values import checked_floats


class Models(NamedTuple):
    """Hold the base models that the signals are built from.

    Attributes:
        retriever: The embeddings. Their last column is the popularity term.
        linear: A linear model of the same interactions.
        ages: As in ``Users``, if the ranker reads the order of interactions.
    """

    retriever: DotScorer
    linear: LinearScorer
    ages: Tensor | None = None
    log: LogModel | None = None
    sequence: SequenceModel | None = None
    content: ContentScorer | None = None

    def to(self, device: torch.device) -> "Models":
        linear = scorer_on(self.linear, device)
        log, sequence = self.log and self.log.to(device), self.sequence and self.sequence.to(device)
        content = self.content and self.content.to(device)
        return Models(self.retriever.to(device), linear, self.ages, log, sequence, content)

    @property
    def retriever_votes(self) -> float:
        """The retriever's weight in rank fusion: higher with no sequence model or whole log."""
        return 3.0 if self.log and not self.log.is_whole and self.sequence is None else 1.0

    def users(self) -> Users:
        log = self.log.log if self.log else None
        sequences = self.sequence.z_user if self.sequence else None
        return Users(self.linear.seen, self.retriever.z_user, self.ages, None, log, sequences)

    def signals(self, known: Users) -> list[Signal]:
        """A stored network reads their features in this order, so a new signal goes last."""
        retriever, log, recency = self.retriever, self.log, known.ages is not None
        directions, graph = F.normalize(retriever.z_item[:, :-1]).contiguous(), GraphSignal(known)
        signals: list[Signal] = [StartSignal(retriever)] if log and log.is_whole else []
        signals += [EmbeddingSignal(retriever), LinearSignal(self.linear), graph]
        signals.append(NearnessSignal(directions, recency=recency))
        if recency:
            signals.append(OrderSignal(known, directions, graph))
        if log is not None:
            signals += log.to(retriever.device).signals()
            if self.sequence is not None:
                signals.append(SequenceSignal(self.sequence.to(retriever.device), log.repeats))
        return signals

    def content_signal(self) -> ContentSignal | None:
        """Return the signal of item features, if there are any. The ranker reads it last."""
        if self.content is None or not self.content.items.columns:
            return None
        return ContentSignal(self.content, self.linear.seen, recency=self.ages is not None)

    def state(self) -> Tree:
        optional = {"log": self.log, "sequence": self.sequence}
        return {
            "retriever": scorer_record(self.retriever),
            "linear": scorer_record(self.linear),
            "ages": self.ages,
            **{key: part.state() for key, part in optional.items() if part is not None},
            **({} if self.content is None else {"content": scorer_record(self.content)}),
        }

    @classmethod
    def from_state(cls, state: Tree, context: Context) -> "Models":
        stages: Any = [restore_scorer(state[key], context) for key in ("retriever", "linear")]
        if not (hasattr(stages[0], "with_users") and hasattr(stages[1], "row_scores")):
            raise ValueError("its ranker's base models are not embeddings and a linear model")
        seen, ages, log, sequence = context.seen, state["ages"], None, None
        if ages is not None:
            checked_floats("its order", ages, (seen.num_entries,), torch.float32)
            if not entry_ages(seen, seen.indices()[:, (-ages).argsort()]).equal(ages):
                raise ValueError(
                    "its order of interactions does not give each item of a user one position"
                )
        if "log" in state:
            log = LogModel.from_state(state["log"], seen.shape)
            if "sequence" in state:
                sequence = SequenceModel.from_state(state["sequence"], seen.shape)
        content: Any = restore_scorer(state["content"], context) if "content" in state else None
        if content is not None and not hasattr(content, "user_scores"):
            raise ValueError("its ranker's content model is not of the type 'content'")
        return cls(stages[0], stages[1], ages, log, sequence, content)
