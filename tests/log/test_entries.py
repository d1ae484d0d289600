import numpy as np

from streamrec.events import Batch, Event, Kind
from streamrec.log import entries
from streamrec.log.position import START


def test_a_large_batch_keeps_the_order_of_each_users_events(monkeypatch):
    monkeypatch.setattr(entries, "EVENTS_PER_ENTRY", 7)
    users = np.random.default_rng(0).choice(list("abcde"), 60).tolist()
    events = [Event(Kind.RATE, user, "i", float(k), 1.0, True) for k, user in enumerate(users)]
    # Joined, so that each name has two codes.
    batch = Batch.join([Batch.of(events[:30]), Batch.of(events[30:])])
    parts = [entries.unwrap(START, entry).batch for entry in entries.packed(batch)]
    found = [part.event(row) for part in parts for row in range(len(part))]
    assert max(map(len, parts)) == 7
    assert found == sorted(events, key=lambda event: users.index(event.user))
