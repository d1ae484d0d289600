"""A belief network of items, whose conditional tables are decision trees."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from streamrec.plugin import (
    Cause,
    Data,
    Floats,
    Ints,
    Labels,
    Model,
    Profile,
    Row,
    Scale,
    rated_by_id,
    slots_of,
)
from streamrec_graphs.csr import CodedRows, Codes, check_memory
from streamrec_graphs.trees import DISLIKE, LIKE, STATES, UNRATED, Forest, states_of

SHOWN = 10
"""The most children that explain a score."""


class BeliefNetwork(Model):
    """Ranks by the chance of a like, in a Bayesian network with a decision tree for each item.

    P(x_j | rest) ∝ P(x_j | parents of j) · Π over the children c of j: P(x_c | parents of c)
    """

    name = "belief-network"
    gives = "score"

    pseudo_count: float = Field(
        default=1.0, ge=1e-6, le=1e6, description="Added to each state's count in a leaf."
    )
    kappa: float = Field(
        default=0.1, gt=0, le=1, description="The prior's factor for each free parameter."
    )
    depth: int = Field(default=4, ge=0, le=12, description="The most splits above a leaf.")
    candidates: int = Field(
        default=30, ge=1, description="An item's possible parents, by mutual information."
    )
    max_items: int = Field(default=5000, ge=1, description="The most items, the most rated first.")
    against: Literal["rest", "dislike"] = Field(
        default="rest",
        description="A like is weighed against both other states, or against a dislike alone.",
    )

    def fit(self, data: Data) -> "Network":
        from streamrec_graphs.structure import Search

        counts, users = data.items.count, rated_by_id(data.users)
        size = min(self.max_items, int(np.count_nonzero(counts)))
        numbers = np.lexsort((data.items.rank, -counts))[:size]
        candidates = min(self.candidates, size - 1)
        search = Search(
            size,
            len(users),
            candidates,
            lambda needed: check_memory(
                data, self, needed, "lower its option `max_items` or `depth`"
            ),
        )
        slots, by_user, by_item = (
            slots_of(numbers, len(counts), np.int32),
            data.by_user(users),
            data.by_item(numbers),
        )
        user_slots = slots_of(users, len(data.users), np.int32)
        search.read(
            CodedRows.of(by_user, slots, states_of(data.scale, by_user)),
            CodedRows.of(by_item, user_slots, states_of(data.scale, by_item)),
        )
        forest = search.grow(self.pseudo_count, self.kappa, self.depth, data.rounds(size))
        has_dislikes = forest.counts[:size, DISLIKE].any()
        alternatives = [UNRATED]
        if has_dislikes:
            alternatives = [DISLIKE] if self.against == "dislike" else [UNRATED, DISLIKE]
        return Network(forest, numbers, slots, data.scale, alternatives)


@dataclass(frozen=True)
class Network:
    forest: Forest
    numbers: Ints
    slots: Ints
    scale: Scale
    alternatives: list[int]
    """The score is P(like) / (P(like) + Σ P(alternative))."""

    def score(self, profile: Profile, items: Ints) -> Floats:
        from streamrec_graphs.belief_kernels import log_odds

        # The last element stays NaN, and is where an item without a slot lands.
        scores, states = np.full(len(self.numbers) + 1, np.nan), self._states(profile)
        if states.any():
            against = [
                -log_odds(self.forest, states, alternative) for alternative in self.alternatives
            ]
            scores[:-1] = _sigmoid(-np.logaddexp.reduce(against))
        return scores[self.slots[items]]

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        """The item's own leaf, and the children's shares in what they change."""
        if (slot := self.slots[item]) < 0:
            return
        forest, states = self.forest, self._states(profile)
        leaf, path = forest.descend(slot, states)
        children = np.unique(forest.tree[forest.split == slot])
        factors = np.empty((1 + len(children), len(STATES)))
        factors[0] = forest.log_probability[leaf]
        for state in range(len(STATES)):
            states[slot] = state
            leaves = [forest.descend(child, states)[0] for child in children]
            factors[1:, state] = forest.log_probability[leaves, states[children]]
        so_far = factors.cumsum(axis=0)
        odds = so_far[:, LIKE] - np.logaddexp.reduce(so_far[:, self.alternatives], axis=1)
        own, shifts = odds[0], np.diff(odds).round(12)
        yield Cause(float(_sigmoid(own)), f"its own tree, for {self._when(path, labels)}")

        total, before = shifts.sum(), _sigmoid(own)
        is_flat = abs(total) < 1e-6
        slope = before * (1 - before) if is_flat else (_sigmoid(own + total) - before) / total
        for at in np.argsort(-np.abs(shifts), kind="stable")[
            : min(SHOWN, np.count_nonzero(shifts))
        ]:
            child, state = int(self.numbers[children[at]]), states[children[at]]
            text = f"{labels.item(child)}, which depends on it, is {STATES[state]}"
            yield Cause(float(slope * shifts[at]), text, None if state == UNRATED else child)

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        """Each item's parents, the best explained item first; or the leaves of one item's tree."""
        forest = self.forest
        if item is None:
            for root in np.argsort(-forest.gain, kind="stable").tolist():
                paths = [path for _, path in forest.leaves(root)]
                parents = dict.fromkeys(parent for path in paths for parent, _ in path)
                yield {
                    "item": labels.item(self.numbers[root]),
                    "parents": ", ".join(labels.item(self.numbers[each]) for each in parents),
                    "leaves": len(paths),
                    "gain": forest.gain[root],
                }
        elif (slot := self.slots[item]) >= 0:
            for leaf, path in forest.leaves(slot):
                if users := int(forest.counts[leaf].sum()):
                    probabilities = np.exp(forest.log_probability[leaf])
                    yield {
                        "when": self._when(path, labels),
                        "users": users,
                        **{
                            STATES[state]: probabilities[state]
                            for state in (LIKE, DISLIKE, UNRATED)
                        },
                    }

    def _states(self, profile: Profile) -> Codes:
        states = np.full(len(self.numbers) + 1, UNRATED, np.int8)
        states[self.slots[profile.items]] = states_of(self.scale, profile)
        return states[:-1]

    def _when(self, path: list[tuple[int, int]], labels: Labels) -> str:
        steps = (f"{labels.item(self.numbers[parent])} {STATES[state]}" for parent, state in path)
        return " & ".join(steps) or "anyone"


def _sigmoid(log_odds: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(log_odds / 2)
