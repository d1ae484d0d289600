"""The slow twin of the interactions: their rules on dicts, one event at a time."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple
from zlib import crc32

from streamrec.events import Event, Kind


class Entry(NamedTuple):
    rater: object
    item: str
    time: float
    strength: float
    rating: float | None = None
    is_behavior: bool = True


def in_order(event):
    """By time; ties go by the checksums of the order id and of the type."""
    return event.time, crc32(event.order.encode()), crc32(event.type_name.encode()) % 2**20


class Journal:
    def __init__(self, limit):
        self.limit, self.cutoff = limit, 0
        self.statements, self.erased = {}, {}
        self.behavior, self.impressions = defaultdict(dict), defaultdict(dict)

    def apply(self, event):
        pair = event.user, event.item
        if event.kind is Kind.FORGET:
            for table in (self.statements, self.erased, self.behavior, self.impressions):
                for key in [key for key in table if key[0] == event.user]:
                    del table[key]
        elif event.time < self.cutoff:
            pass
        elif event.kind is not Kind.BEHAVIOR:
            self._state(pair, event)
        elif event.type == "impression":
            self._keep(self.impressions[pair], event._replace(order=event.recommendation))
        else:
            erased = self.erased.get(pair, -math.inf)
            event = event if event.dated else event._replace(time=max(event.time, erased))
            if event.time >= erased:
                self._keep(self.behavior[pair], event)

    def expire(self, before):
        self.cutoff = before
        self.statements = {k: event for k, event in self.statements.items() if event.time >= before}
        self.erased = {key: time for key, time in self.erased.items() if time >= before}
        for own in (*self.behavior.values(), *self.impressions.values()):
            for key in [key for key, event in own.items() if event.time < before]:
                del own[key]

    def merge(self, guest, into):
        stored = [event for event in self.statements.values() if event.kind is not Kind.UNRATE]
        stored += [e for own in self.behavior.values() for e in own.values()]
        stored += [e._replace(order="") for own in self.impressions.values() for e in own.values()]
        for event in stored:
            if event.user == guest:
                self.apply(event._replace(user=into, dated=True))
        self.apply(Event(Kind.FORGET, guest, "", math.nan, 0, True))

    def _state(self, pair, event):
        held = self.statements[pair].time if pair in self.statements else -math.inf
        if not event.dated:
            later = [e.time for e in self.behavior[pair].values() if event.kind is Kind.UNRATE]
            event = event._replace(time=max(event.time, held, *later))
        if event.time >= held:
            self.statements[pair] = event
        if event.kind is Kind.UNRATE and event.time >= self.erased.get(pair, -math.inf):
            self.erased[pair] = event.time
            own = self.behavior[pair]
            self.behavior[pair] = {key: e for key, e in own.items() if e.time > event.time}

    def _keep(self, own, event):
        def size(e):
            value = -math.inf if e.value is None else e.value
            return e.rating, value, crc32(e.recommendation.encode())

        key = event.type, event.time, event.order
        own[key] = max(event, own.get(key, event), key=size)
        kept, typed_times = [], {e.time for e in own.values() if e.type}
        for e in sorted(own.values(), key=in_order, reverse=True):
            later = sum(not e.type or other.type == e.type for other in kept)
            if later < self.limit and (e.type or e.order or e.time not in typed_times):
                kept.append(e)
            else:
                del own[e.type, e.time, e.order]

    def judged(self, pair):
        """A pair's interactions in order, and those of them that have been refunded."""
        events = sorted(self.behavior[pair].values(), key=in_order)
        refunds = [e for e in events if e.type == "refund"]
        purchases = [e for e in events if e.type == "purchase"]
        refunded = [e for e in purchases if e.order and e.order in {r.order for r in refunds}]
        for refund in (r for r in refunds if not r.order):
            refunded += [e for e in purchases if e.time <= refund.time and e not in refunded][-1:]
        return events, refunded

    def standing(self, pair, types=()):
        events, refunded = self.judged(pair)
        chosen = (e for e in events if not types or e.type_name in types)
        return [e for e in chosen if e.type != "refund" and e not in refunded]

    def stated(self, types=()):
        kinds = [kind for kind in (Kind.RATE, Kind.LIKE) if not types or kind.name.lower() in types]
        return {pair: event for pair, event in self.statements.items() if event.kind in kinds}

    def entries(self, scope):
        stated = {} if scope.orders else self.stated(scope.events)
        found = [
            Entry(*pair, e.time, 1.0, e.rating if e.kind is Kind.RATE else None, False)
            for pair, e in stated.items()
        ]
        for pair in self.behavior.keys() - stated.keys():
            events = [e for e in self.standing(pair, scope.events) if e.rating]
            by_rater = defaultdict(list)
            for e in events[-scope.latest :] if scope.repeats else events:
                by_rater[(e.user, e.order or e.time) if scope.orders else e.user].append(e)
            for rater, own in by_rater.items():
                for part in [[e] for e in own] if scope.repeats else [own]:
                    found.append(Entry(rater, pair[1], part[-1].time, max(e.rating for e in part)))
        return found

    def seen(self, user, types=()):
        named = {*types, "refund"} if "purchase" in types else set(types)
        met = {
            pair
            for pair in list(self.behavior)
            if any(not types or e.type_name in named for e in self.judged(pair)[0])
        }
        return {item for who, item in met | self.stated(types).keys() if who == user}

    def history(self, user):
        """{item: (type, count, timestamp)}"""
        rows = {}
        for pair in [pair for pair in self.behavior if pair[0] == user]:
            if events := self.standing(pair):
                strongest = min(events, key=lambda e: (-e.rating, e.type_name)).type_name
                counts = Counter(e.type_name for e in events)
                rows[pair[1]] = strongest, counts[strongest], events[-1].time
        stated = (e for e in self.stated().values() if e.user == user)
        return rows | {e.item: (e.type_name, 1, e.time) for e in stated}

    def interactions(self, user):
        """Sorted (item, type, timestamp, order, value, recommendation, refunded)."""
        rows = [(e, False) for e in self.stated().values()]
        for pair in list(self.behavior):
            events, refunded = self.judged(pair)
            rows += [(e, e in refunded) for e in events]
        for own in self.impressions.values():
            rows += [(e._replace(order="", value=None), False) for e in own.values()]
        listed = (
            (e.item, e.type_name, e.time, e.order or None, e.value, e.recommendation or None, gone)
            for e, gone in rows
            if e.user == user
        )
        return sorted(listed, key=repr)


def pair_sums(entries, window):
    """{(a, b): (Σ strength of a · weight of the steps from a to b, the number of such terms)}"""
    by_rater, sums = defaultdict(list), defaultdict(lambda: (0.0, 0))
    for entry in entries:
        by_rater[entry.rater].append(entry)
    for own in by_rater.values():
        times = sorted({entry.time for entry in own})
        for a in own:
            for b in own:
                at = times.index(b.time) - times.index(a.time) + len(window) // 2
                if a.item != b.item and (not window or 0 <= at < len(window)):
                    total, count = sums[a.item, b.item]
                    term = a.strength * (window[at] if window else 1)
                    sums[a.item, b.item] = total + term, count + 1
    return dict(sums)
