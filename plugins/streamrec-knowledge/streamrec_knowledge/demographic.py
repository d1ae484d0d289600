"""Demographic filtering: what users with the same attributes think."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import Field

from streamrec.plugin import (
    Cause,
    Cells,
    Data,
    Floats,
    Ints,
    Labels,
    Model,
    Observed,
    Profile,
    Row,
    Several,
    Statistic,
    one,
    ratio,
)
from streamrec_knowledge.attributes import AttributeIndex

BIAS_DAMPING = 5.0


class Demographic(Model):
    """What the users with the same attributes like, and how they rate.

    A rating is (Σ of the group's n ratings of j + damping · m(j)) / (n + damping). Lists go by the
    share of the group that likes j, damped alike, since the best means belong to obscure items.
    """

    name = "demographic"
    gives = "both"
    live = True

    attributes: Several[str] = Field(
        default=(), description="The attributes that count, as in age+gender; else all."
    )
    codes: Several[str] = Field(
        default=(), description="The attributes whose numbers are labels, and match only if equal."
    )
    tolerance: float = Field(
        default=0.5, ge=0, le=10, description="Numbers match within so many standard deviations."
    )
    min_group: int = Field(
        default=50, ge=1, description="An attribute that would leave fewer users is passed over."
    )
    max_group: int = Field(
        default=1000, ge=1, description="The most users to read of a group, for the sake of speed."
    )
    damping: float = Field(default=10.0, ge=0, description="What all users' opinion weighs.")

    def fit(self, data: Data) -> "Groups":
        return Groups(self, data, AttributeIndex.of(data.user_catalog))


class Group(NamedTuple):
    members: Ints
    label: str


@dataclass(frozen=True)
class Liked:
    """The feature that is 1 for a like."""

    lowest: float

    def __call__(self, observed: Observed) -> Floats:
        return ((observed.rating >= self.lowest) | ~observed.stated).astype(np.float64)


@dataclass(frozen=True)
class Groups:
    model: Demographic
    data: Data
    index: AttributeIndex

    def score(self, profile: Profile, items: Ints) -> Floats:
        if not (group := self._group(profile.user)):
            return np.full(len(items), np.nan)
        shares = self._likes(group)[1]
        return np.where(self.data.items.count > 0, shares, np.nan)[items]

    def predict(self, cells: Cells) -> Floats:
        ratings, known = np.full(len(cells.users), np.nan), np.flatnonzero(cells.items >= 0)
        order = known[np.argsort(cells.users[known])]
        users, starts = np.unique(cells.users[order], return_index=True)
        for user, at in zip(users.tolist(), np.split(order, starts[1:]), strict=False):
            if group := self._group(user):
                ratings[at] = self._means(group)[1][cells.items[at]] + self._bias(user)
        return ratings

    def explain(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        if group := self._group(profile.user):
            (likes, shares), size = self._likes(group), len(group.members)
            own = likes[item] / (size + self.model.damping)
            yield Cause(own, f"{likes[item]} of {size} users with {group.label} like it")
            yield Cause(shares[item] - own, "how many of all users like it")

    def explain_rating(self, profile: Profile, item: int, labels: Labels) -> Iterator[Cause]:
        if group := self._group(profile.user):
            (counts, means), usual = self._means(group), self.data.items.mean[item]
            yield Cause(usual, "its mean rating")
            yield Cause(means[item] - usual, f"{counts[item]} ratings by users with {group.label}")
            if len(profile.items):
                yield Cause(self._bias(profile.user), "how this user's ratings lie to others'")

    def describe(self, labels: Labels, item: int | None) -> Iterator[Row]:
        """The commonest values, with what their users like most beyond all users, or `item`."""
        chosen, raters = self.model.attributes, self.data.users.count > 0
        held = Counter(
            attribute
            for user, attributes in self.index.of_user.items()
            for attribute in attributes
            if raters[user] and (not chosen or attribute.name in chosen)
        )
        usual = self._usual_shares()
        for attribute in sorted(held, key=lambda attribute: (-held[attribute], attribute[:2])):
            if held[attribute] < 2:
                return
            mask, label = self.index.matching(attribute, None, len(raters))
            shares = self._likes(self._bounded(np.flatnonzero(mask & raters), label))[1]
            shown = np.lexsort((self.data.items.rank, usual - shares))[0] if item is None else item
            yield {
                "group": label,
                "users": int(np.count_nonzero(mask & raters)),
                "item": labels.item(shown),
                "liked": shares[shown],
                "liked by all": usual[shown],
            }

    def _group(self, user: int) -> Group | None:
        """Other raters, narrowed by each of the user's attributes in turn, the broadest first."""
        model, members = self.model, self.data.users.count > 0
        if user not in self.index.of_user:
            return None
        members[user] = False
        everyone, matches = int(np.count_nonzero(members)), []
        for attribute in self.index.of_user[user]:
            if not model.attributes or attribute.name in model.attributes:
                tolerance = None if attribute.name in model.codes else model.tolerance
                mask, label = self.index.matching(attribute, tolerance, len(members))
                matches.append((mask & members, label))
        # Among few users, any group is small.
        least, labels = max(1, min(model.min_group, everyone // 4)), list[str]()
        for mask, label in sorted(matches, key=lambda each: (-np.count_nonzero(each[0]), each[1])):
            is_narrowed = np.count_nonzero(members) < everyone
            if np.count_nonzero(mask & members) >= (least if is_narrowed else 1):
                members = members & mask
                labels.append(label)
        return self._bounded(np.flatnonzero(members), ", ".join(labels)) if labels else None

    def _bounded(self, members: Ints, label: str) -> Group:
        """At most `max_group`, spread evenly over the ids."""
        if (excess := len(members) / self.model.max_group) > 1:
            by_id = members[np.argsort(self.data.users.rank[members])]
            members = by_id[(np.arange(self.model.max_group) * excess).astype(np.intp)]
        return Group(members, label)

    def _likes(self, group: Group) -> tuple[Ints, Floats]:
        """For each item, the members who like it, and their damped share of the group."""
        table, damping = self.data.by_user(group.members), self.model.damping
        liked = table.numbers[self.data.scale.likes(table.ratings, table.stated)]
        likes = np.bincount(liked, minlength=len(self.data.items))
        return likes, (likes + damping * self._usual_shares()) / (len(group.members) + damping)

    def _usual_shares(self) -> Floats:
        likes = self.data.items[Statistic(Liked(self.data.scale.lowest_like), one)]
        return likes / int(np.count_nonzero(self.data.users.count))

    def _means(self, group: Group) -> tuple[Ints, Floats]:
        """For each item, the members who rated it, and their damped mean."""
        table, items, damping = (
            self.data.by_user(group.members),
            self.data.items,
            self.model.damping,
        )
        counts = np.bincount(table.numbers, minlength=len(items))
        sums = np.bincount(table.numbers, table.ratings, len(items))
        return counts, ratio(sums + damping * items.mean, np.add(counts, damping))

    def _bias(self, user: int) -> float:
        """0 for a user without ratings."""
        usual = self.data.baseline(Cells(np.array([user]), np.array([-1])), BIAS_DAMPING)
        return float(usual[0]) - self.data.mean
