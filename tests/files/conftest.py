import math
from typing import NamedTuple

import pytest

from streamrec.files import ReadOptions, read_ratings


class Read(NamedTuple):
    rows: list
    bad: list
    columns: dict
    ignored: list
    notes: list
    events: list


@pytest.fixture
def read(tmp_path):
    """Read a path, a data frame, text or bytes. A row is (user, item, rating or type, time)."""

    def run(content, name="ratings.csv", scale=None, size=1000, event_types=None, **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / name
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        with read_ratings(path, ReadOptions(**options), scale, event_types) as source:
            events = [batch.event(k) for batch in source.batches(size) for k in range(len(batch))]
        assert all(event.dated for event in events)
        rows = [
            (user, item, kind.name if math.isnan(rating) else rating, time)
            for kind, user, item, rating, time, *_ in events
        ]
        return Read(rows, source.bad, source.columns, source.ignored, source.notes, events)

    return run
