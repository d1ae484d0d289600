"""The slow twin: the event rules on a dict, and every built-in formula on a dense matrix."""

import math
from statistics import median_low

import numpy as np

DAY = 86_400


class Ledger:
    def __init__(self):
        self.entries = {}

    def apply(self, kind, user, item, rating, time, dated):
        if kind == "forget":
            self.entries = {key: held for key, held in self.entries.items() if key[0] != user}
            return
        stored = self.entries.get((user, item), (None, -math.inf))[1]
        time = time if dated else max(time, stored)
        if time >= stored:
            self.entries[user, item] = (rating if kind == "rate" else None, time)

    @property
    def ratings(self):
        return {key: held for key, held in self.entries.items() if held[0] is not None}


def rounded(value):
    """To 9 decimals, or to 12 below 10⁻³ and 15 below 10⁻⁶. The nudge settles exact halves."""
    decimals = 9 if abs(value) >= 1e-3 else 12 if abs(value) >= 1e-6 else 15
    return round(value + 0.0137 * 10.0**-decimals, decimals) if abs(value) >= 1e-12 else 0.0


def best(scores, n=None):
    """Sorted by score, with ties (up to rounding noise) by id."""
    return sorted(scores.items(), key=lambda pair: (-rounded(pair[1]), pair[0]))[:n]


def within_total(scores, k, total):
    """`top-k` and then `budget`, on similarities above 0."""
    kept = [(name, score) for name, score in best(scores, k) if score > 0]
    most = math.ceil(round(total / np.mean([score for _, score in kept]), 6)) if kept else 0
    return dict(kept[:most])


def quotient(x, y, left, right):
    """x·y / √(left · right), or None where a norm is only noise."""
    return float(x @ y / math.sqrt(left * right)) if min(left, right) > 1e-18 else None


class Dense:
    """Ratings as users × items, with NaN for a gap.

    `unstated` has the strengths of the likes and behaviour among them, `repeats` a journal's
    entries with repeats, and `seen` each user's items if they are more than the rated ones.
    """

    def __init__(self, ratings, scale, unstated=(), repeats=None, seen=None):
        self.scale, self.repeats, self.seen = scale, repeats, seen
        self.users = sorted({user for user, _ in ratings})
        self.items = sorted({item for _, item in ratings})
        self.values = np.full((len(self.users), len(self.items)), np.nan)
        self.times = self.values.copy()
        for (user, item), held in ratings.items():
            at = self.users.index(user), self.items.index(item)
            self.values[at], self.times[at] = held
        self.places = (self.values - scale[0]) / (scale[1] - scale[0])
        self.strengths = 1.0 * ~np.isnan(self.values)
        self.stated = self.strengths > 0
        for user, item in unstated:
            at = self.users.index(user), self.items.index(item)
            self.strengths[at], self.stated[at] = unstated[user, item], False
            self.places[at] = 0.7 + 0.3 * self.places[at]
        self.likes = self.places > 0.7 - 1e-9
        self.ages = np.array(
            [[len(set(row[row > time])) for time in row] for row in self.times], float
        )
        self._similarities = {}

    def oriented(self, by):
        """The names of what is compared, and a matrix with a column for each."""
        return (self.items, self.values) if by == "item" else (self.users, self.values.T)

    def similarities(self, by, name, shrink=0, min_support=1, **options):
        """{a: {b: (similarity, support)}} for the pairs with evidence."""
        key = (by, name, shrink, min_support, *options.items())
        if key not in self._similarities:
            names, _ = self.oriented(by)
            table = self._similarities[key] = {a: {} for a in names}
            for i, a in enumerate(names):
                for j, b in enumerate(names):
                    value, n = self._pair(by, i, j, name, **options) if i != j else (None, 0)
                    if value is not None and n >= min_support:
                        table[a][b] = (round(value * n / (n + shrink) + 1.37e-11, 9), n)
        return self._similarities[key]

    def _pair(self, by, i, j, name, over="all", center="co-raters", window=20, half_life=0):
        _, matrix = self.oriented(by)
        has_i, has_j = ~np.isnan(matrix[:, i]), ~np.isnan(matrix[:, j])
        both = has_i & has_j
        if name == "nearby":
            steps = np.abs(self.ages[both, i] - self.ages[both, j])
            x, y = np.where(self.likes, self.strengths**0.5, 0.5 * self.stated)[:, [i, j]].T
            damping = 20 * median_low(self.strengths[self.strengths > 0])
            faded = np.sqrt(self._fading(half_life)[:, [i, j]].prod(axis=1)) if half_life else 1
            closeness = ((x * y * faded)[both] * (1 + steps) ** -0.5)[steps <= window]
            return closeness.sum() / (math.sqrt(x @ x * (y @ y)) + damping), len(closeness)
        if not both.any():
            return None, 0
        if name == "jaccard":
            return both.sum() / (has_i | has_j).sum(), both.sum()
        if name in ("adjusted-cosine", "residual-cosine"):
            matrix = matrix - np.nanmean(matrix, axis=1, keepdims=True)
        if name == "residual-cosine" or (name == "pearson" and center == "overall"):
            matrix = matrix - np.nanmean(matrix, axis=0)
        x, y = matrix[both, i], matrix[both, j]
        if name == "pearson" and center == "co-raters":
            x, y = x - x.mean(), y - y.mean()
        norms = x @ x, y @ y
        if name == "residual-cosine" or (name == "cosine" and over == "all"):
            norms = np.nansum(matrix[:, [i, j]] ** 2, axis=0)
        return quotient(x, y, *norms), both.sum()

    def _fading(self, half_life):
        """For a log of mostly behaviour."""
        latest, period = np.sort(np.nanmax(self.times, axis=1)), half_life * DAY
        end = (latest[-2 if len(latest) >= 20 else -1] // period + 1) * period
        return 0.04 + 2 ** (np.minimum(self.times - end, 0) / period)

    def baselines(self):
        mean, present = np.nanmean(self.values), ~np.isnan(self.values)
        items = np.nansum(self.values - mean, axis=0) / (present.sum(axis=0) + 5)
        users = np.nansum(self.values - mean - items, axis=1) / (present.sum(axis=1) + 5)
        return mean + users[:, None] + items

    def trending(self):
        now, liked = np.nanmax(self.times), self.likes * self.stated
        latest = np.sort(np.nanmax(self.times, axis=1))
        if len(latest) >= 20 and now > latest[-2] + 2 * DAY:
            now = math.ceil(latest[-2] / (DAY / 8)) * DAY / 8
        faded = np.nansum(liked * 2 ** (np.minimum(self.times - now, 0) / (2 * DAY)), axis=0)
        for each in self.repeats or ():
            if each.rating is None:
                weight = each.strength * 2 ** (min(each.time - now, 0) / (2 * DAY))
                faded[self.items.index(each.item)] += weight
        trend = (faded + 0.003 * self.strengths.sum(axis=0)) / self.strengths[
            self.strengths > 0
        ].mean()
        shares = trend / (trend.sum() + 1000)
        return dict(zip(self.items, shares, strict=True))

    def combine(self, combiner, by, user, item, neighbors):
        """The value that `neighbors`, {name: similarity}, give one target; None to abstain."""
        u, i = self.users.index(user), self.items.index(item)
        names, matrix = self.oriented(by)
        others = [names.index(name) for name in neighbors]
        cells, own = ((u, others), i) if by == "item" else ((others, i), u)
        weights, ratings = np.array(list(neighbors.values())), self.values[cells]
        if combiner.startswith("sum"):
            liking = np.maximum(self.places[cells] - 0.3, 0)
            if "decay" in combiner and by == "item":
                liking = liking * (1 + self.ages[cells]) ** -1.25
            return float(weights @ liking) if liking.sum() > 1e-12 else None
        total, means = np.abs(weights).sum(), np.nanmean(matrix, axis=0)
        if combiner == "baseline" and len(weights):
            expected = self.baselines()
            return expected[u, i] + weights @ (ratings - expected[cells]) / (total + 0.1)
        if total == 0:
            return None
        if combiner == "mean-centered":
            return means[own] + weights @ (ratings - means[others]) / total
        return weights @ ratings / total

    def has(self, user, item):
        return not np.isnan(self.values[self.users.index(user), self.items.index(item)])

    def predict(self, table, select, combiner, by, user, item):
        if by == "item":
            rated = {b: s for b, (s, _) in table[item].items() if self.has(user, b)}
        else:
            rated = {b: s for b, (s, _) in table[user].items() if self.has(b, item)}
        value = self.combine(combiner, by, user, item, select(rated))
        fallback = self.baselines()[self.users.index(user), self.items.index(item)]
        rating = np.clip(fallback if value is None else value, *self.scale)
        return rating, "baseline" if value is None else "neighbors"

    def recommend(self, table, select, combiner, by, user, history, blend, total=0):
        """Every unseen item's score."""
        u = self.users.index(user)
        unseen = [item for item in self.items if not self.has(user, item)]
        lists = {a: select({b: s for b, (s, _) in row.items()}) for a, row in table.items()}
        latest = sorted(
            (-self.times[u, i], -self.values[u, i], item)
            for i, item in enumerate(self.items)
            if item not in unseen
        )[:history]
        unseen = [item for item in unseen if not self.seen or item not in self.seen[user]]
        scores = {}
        for item in unseen:
            if by == "item":
                neighbors = {a: lists[a][item] for *_, a in latest if item in lists[a]}
            else:
                neighbors = {b: s for b, s in lists[user].items() if self.has(b, item)}
            if (value := self.combine(combiner, by, user, item, neighbors)) is not None:
                scores[item] = value
        trending = self.trending()
        if not scores:
            return {item: trending[item] for item in unseen}
        if not blend:
            return scores
        factor = total / (sum(map(abs, scores.values())) or total) if total else 1
        return {item: factor * scores.get(item, 0) + blend * trending[item] for item in unseen}
