"""Entries in, checked events out, whatever the entries hold."""

import base64
import json
import random
import zlib

import numpy as np
import pytest

from streamrec.catalog import CatalogEvent
from streamrec.errors import EventError
from streamrec.events import Batch, Event, Kind
from streamrec.log import entries, frames
from streamrec.log.decode import decode
from streamrec.log.page import Entries
from streamrec.log.position import EntryId
from streamrec.log.protocol import NewerFormatError
from streamrec.log.records import Rules
from tests.support.stores import entry, random_event

NOW = 1_800_000_000
LAMP = {"type": "item", "item": "7", "title": "Lamp", "categories": "A > B", "watts": 40}
VISIT = [
    {"type": "impression", "recommendation": "r1", "timestamp": 1},
    {"type": "dwell", "seconds": 45},
    {"type": "purchase", "order": "007", "value": 19.9, "timestamp": 3},
    {"type": "refund", "order": "007", "value": 0},
    {"type": "behavior", "strength": 0.3},
    {"rating": 4},
]


def decoded(*given, scale=None):
    """The events, as text so that NaN equals itself, and the reasons for refusals."""
    page = [(b"%d-0" % ((NOW + at) * 1000), fields) for at, fields in enumerate(given)]
    steps = list(decode(Entries.of(page), Rules(scale)))
    assert sum(step.entries for step in steps) == len(given)
    batch = Batch.join([step.batch for step in steps if step.batch])
    return listed(batch), [refusal.reason for step in steps for refusal in step.refusals]


def parse_event(fields, arrival):
    return Event.parse(entries.as_mapping(fields), arrival)


def listed(batch):
    return [repr(batch.event(row)) for row in range(len(batch))]


def sample(rng, size=30):
    return Batch.of([Event.parse(random_event(rng), NOW) for _ in range(size)])


def wrapped(frame):
    return [entries.PACKED, base64.b64encode(frame)]


ODD_VALUES = {
    "type": ["rate", "unrate", "forget", "like", "", "RATE", "view", "dwell", "behavior", "refund"],
    "user": ["", "007", "caf\u00e9", b"\xff", "x" * 1024, "x" * 1025],
    "item": ["", "7", b"\xc3", " "],
    "rating": ["nan", "-inf", "five", "", "4_5", " 3 ", "1e300", "0", "9", b"\xff"],
    "timestamp": [
        "",
        "-1",
        "0",
        NOW * 1000,
        NOW * 10**6,
        20240301,
        "2023-11-14T22:13:20",
        "2090-01-01",
        NOW + 86_420,
    ],
    "seconds": ["30", "-1"],
    "strength": ["0.5", "2", ""],
    "behavior": ["", "share", "rate", "behavior", b"\xff"],
    "order": ["", "A17", "x" * 1025],
    "value": ["", "19.90", "-3", "EUR 5", "inf"],
    "recommendation": ["", "r1", b"\xff"],
    "other": ["ignored", b"\xff"],
}


@pytest.mark.parametrize("seed", range(30))
def test_reading_by_the_column_equals_reading_one_by_one(seed):
    rng = random.Random(seed)
    one_shape = seed % 2
    given = []
    for _ in range(60):
        fields = {"user": rng.randrange(5), "item": rng.randrange(5), "rating": rng.randint(1, 5)}
        if seed % 5 < 2:
            fields |= {"type": rng.choice(["rate", "purchase", "behavior"]), "strength": 0.25}
        if seed % 3:
            fields["timestamp"] = rng.randrange(NOW)
        for name in rng.sample(list(fields if one_shape else ODD_VALUES), rng.randrange(3)):
            fields[name] = rng.choice(ODD_VALUES[name])
        if not one_shape:
            fields = dict(rng.sample(list(fields.items()), len(fields) - (rng.random() < 0.1)))
        given.append(entry(**fields))

    events, reasons = [], []
    for at, fields in enumerate(given):
        try:
            event = parse_event(fields, float(NOW + at))
            if fault := event.fault((1, 5), NOW + at):
                raise EventError(fault)
            events.append(repr(event))
        except EventError as error:
            reasons.append(str(error))
    assert decoded(*given, scale=(1, 5)) == (events, reasons)
    assert events and reasons


def test_seconds_milliseconds_and_iso_are_one_instant_and_the_far_future_is_refused():
    stamps = [1_700_000_000, 1_700_000_000_000, "2023-11-14T22:13:20", "2090-01-01"]
    events, reasons = decoded(*(entry(user=1, item=2, rating=3, timestamp=t) for t in stamps))
    assert events == [repr(Event(Kind.RATE, "1", "2", 3.0, 1_700_000_000.0, True))] * 3
    assert reasons == ["timestamp 3786912000 is more than a day in the future"]


@pytest.mark.parametrize("stamps", [(5, "007"), (5, NOW * 1000), (5, ""), (5, "9" * 400)])
def test_a_column_of_digits_is_read_as_each_would_be_alone(stamps):
    given = [entry(user=1, item=2, rating=3, timestamp=stamp) for stamp in stamps]
    alone = [decoded(fields, entry(type="none", timestamp="none")) for fields in given]
    events, reasons = decoded(*given)
    assert events == [event for found, _ in alone for event in found]
    assert reasons == [reason for _, found in alone for reason in found[:-1]]


def test_both_kinds_of_entry_keep_every_event_exactly():
    rng = random.Random(0)
    awkward = Batch.parse(["\x00", "007"], ['"', "\u65e5"], [0.1, -1e15], [0.5, NOW + 1e-6], NOW)
    many = Batch.parse(np.arange(25_000), np.arange(25_000) % 7, None, np.zeros(25_000), NOW)
    for batch in sample(rng), awkward, many:
        assert decoded(*entries.packed(batch)) == (listed(batch), [])
    assert decoded(*(entries.plain(awkward.event(row)) for row in (0, 1))) == (listed(awkward), [])


def test_both_kinds_of_entry_keep_all_of_an_interaction():
    batch = Batch.of([Event.parse({"user": "u", "item": "A"} | each, NOW - 0.5) for each in VISIT])
    assert decoded(*entries.packed(batch)) == (listed(batch), [])
    assert decoded(*(entries.plain(batch.event(row)) for row in range(6))) == (listed(batch), [])


def test_very_long_ids_make_more_entries_instead_of_oversized_ones():
    names = [f"{number:01024}" for number in range(9000)]
    batch = Batch.parse(names, names, None, None, float(NOW))
    packed = list(entries.packed(batch))
    assert len(packed) > 1
    assert decoded(*packed) == (listed(batch), [])


def test_the_scale_changes_at_its_entry_and_also_holds_for_packed_events():
    nine = entry(user="u", item="A", rating=9)
    packed = entries.packed(Batch.parse(["u", "u"], ["B", "C"], [9, 2], None, NOW))
    events, reasons = decoded(
        nine, entries.control(frames.Configuration(scale=(1, 5))), nine, *packed
    )
    assert (len(events), reasons) == (2, ["rating 9 is outside the scale [1, 5]"] * 2)


def test_entries_past_the_size_limit_are_refused_alone():
    good = entry(user="u", item="A", rating=1)
    huge = entry(user="u", item="B", rating=1, padding=b" " * frames.MAX_BYTES)
    bomb = wrapped(frames.seal(bytes(frames.MAX_BYTES + 1)))
    events, reasons = decoded(good, huge, bomb, good)
    assert len(events) == 2
    assert reasons == [
        "the entry is larger than the limit of 16 MiB",
        "the packed entry is damaged: it unpacks to more than the limit of 16 MiB",
    ]


def test_an_entry_of_a_later_release_is_not_mistaken_for_a_bad_one():
    with pytest.raises(NewerFormatError, match="upgrade"):
        decoded(wrapped(frames.seal(b"anything", version=frames.VERSION + 1)))


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, span = rng.randrange(len(data) + 1), rng.choice([1, 1, 4, 500])
        data[at : at + span] = rng.randbytes(rng.choice([0, span, span]))
    return bytes(data)


def with_odd_header(rng, payload):
    end = 4 + int.from_bytes(payload[:4], "little")
    header = json.loads(payload[4:end])
    odd = [None, -1, 0, 2**70, 1.5, "", "<f8", "<u1", "O", [], [""], [[]], {}, ["\ud800"], [5, 1]]
    target = rng.choice([header, header.get("columns", header)])
    target[rng.choice(list(target))] = rng.choice(odd)
    text = json.dumps(header).encode()
    return len(text).to_bytes(4, "little") + text + payload[end:]


def test_damage_to_a_frame_is_always_caught():
    rng = random.Random(0)
    frame = frames.seal(next(frames.serialize_batch(sample(rng))))
    for _ in range(1000):
        if (damaged := mutated(rng, frame)) != frame:
            events, reasons = decoded(wrapped(damaged))
            assert (events, len(reasons)) == ([], 1)


def test_a_sound_checksum_over_nonsense_gives_a_refusal_or_valid_events():
    """Entries and snapshots share this decoder."""
    rng = random.Random(0)
    position = {"identity": "a", "entry": EntryId(1, 1), "count": 1}
    payloads = [
        *(next(frames.serialize_batch(sample(rng))) for _ in range(4)),
        next(frames.serialize_batch(Batch.parse([1, 2], [3, 4], [0.1, 0.2], [0.1, 0.2], NOW))),
        *frames.serialize_batch(
            Batch.of([Event.parse({"user": 1, "item": 2} | e, 9) for e in VISIT])
        ),
        frames.serialize(frames.Configuration(scale=(1, 5), event_types={"share": 0.5})),
        next(frames.serialize_catalog([CatalogEvent.parse(LAMP)])),
        frames.serialize(
            frames.Manifest(position=position, scale=None, checksums=[zlib.crc32(b"")])
        ),
    ]
    outcomes = {"refused": 0, "accepted": 0}
    for _ in range(4000):
        payload = rng.choice([mutated, with_odd_header])(rng, rng.choice(payloads))
        (step,) = decode(
            Entries.of([(b"%d-0" % (NOW * 1000), wrapped(frames.seal(payload)))]), Rules()
        )
        outcomes["refused" if step.refusals else "accepted"] += 1
        catalog = [event for _, event in step.catalog]
        again = [frames.parse(each).catalog for each in frames.serialize_catalog(catalog)]
        assert again == ([catalog] if catalog else [])
        for row in range(len(step.batch or ())):
            event = step.batch.event(row)
            again = parse_event(entries.plain(event._replace(dated=True)), NOW)
            assert repr((again.user, again.rating)) == repr((event.user, event.rating))
            assert again.time == event.time
    assert min(outcomes.values()) > 100
