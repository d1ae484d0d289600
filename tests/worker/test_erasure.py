"""After `forget` and `compact`, the user's id is in no byte of the store."""

from contextlib import closing
from pathlib import Path

import pytest

from streamrec import Client
from streamrec.log import entries, frames, snapshots
from streamrec.log.partitions import open_log
from streamrec.log.position import START, EntryId
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from tests.support.servers import until
from tests.support.site import Site
from tests.support.stores import entry, held, snapshot

TRACES = b"zebedee", b"only-his-item", b"his-town"
READABLE = "--rdbcompression", "no"


def fill(client, log, settings):
    client.rate("u", "A", 1)
    log.append([entry(user="zebedee", item="only-his-item", rating=4)])
    log.append([entry(type="user", user="zebedee", town="his-town")])
    log.append([entry(type="delete-user", user="zebedee")])
    log.append([entry(type="user", user="zebedee", town="his-town")])
    for user in "u", "zebedee", "v":
        log.append([entry(user=user, item="B", rating="bad")])
    client.rate_many(["zebedee", "u"] * 10, range(20), [3] * 20)
    snapshot(log, settings)


def traces(log, directory):
    """Those in the files, or in the frames that they hold compressed."""
    found = [file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()]
    for name, length in log.blobs().items():
        found += [frames.unseal(log.chunk(name, index), name) for index in range(length)]
    for source, fields in log.read(START, 10**6).entries:
        if fields[0] == entries.PACKED:
            found.append(repr(entries.unwrap(EntryId.parse(source), fields).header).encode())
    return {trace for trace in TRACES for data in found if trace in data}


@pytest.mark.parametrize(
    "options",
    [None, (), ("--appendonly", "yes"), ("--stream-node-max-bytes", 0)],
    ids=["embedded", "dump", "append-only", "nodes of any size"],
)
def test_nothing_is_left_in_the_files(start_redis, options):
    server = options is not None and start_redis(*READABLE, *options)
    store = {"redis_url": server.url} if server else {"data_dir": "data"}
    directory, settings = server.directory if server else "data", load_settings(**store)
    with Client(**store) as client, closing(open_log(settings)) as log:
        fill(client, log, settings)
        if server:
            server.call("SAVE")
        assert traces(log, directory) == set(TRACES)
        client.forget("zebedee")
        snapshot(log, settings)
        client.delete_user("zebedee")
        assert client.compact().warnings == []
        until(lambda: not server or len(list(directory.rglob("*.aof"))) <= 1)
        assert (len(held(client)), len(client.rejected())) == (11, 2)
        log.close()  # or else reading the file here would drop SQLite's locks on it
        client.close()
        assert traces(log, directory) == set()


def test_a_user_who_may_not_have_redis_rewrite_its_files_is_told(start_redis):
    rights = "on", ">secret", "~*", "+@all", "-@dangerous", "+info"
    server = start_redis("--appendonly", "yes", "--user", "shop", *rights)
    with Client(redis_url=server.url.replace("//", "//shop:secret@")) as client:
        client.rate("u", "A", 1)
        assert "until BGREWRITEAOF and BGSAVE" in client.compact().warnings[0]


@pytest.mark.parametrize("harm", ["all flushed", "tail lost"])
def test_an_erasure_outlasts_a_loss_and_its_repair(start_redis, harm):
    with closing(Site(start_redis(*READABLE))) as site:
        fill(site.client, site.log, site.settings)
        site.redis.save()
        shared = site.server.directory / "dump.rdb"
        before = shared.read_bytes()
        with BackgroundWorker(site.settings) as running:
            site.client.forget("zebedee")
            site.client.compact()
            assert not running.worker.freshness.wait(30).stale
            if harm == "tail lost":
                shared.write_bytes(before)
                site.server.restart()
            else:
                site.redis.flushall()
        site.redis.save()
        assert (len(held(site.client)), held(site.client, "zebedee")) == (11, {})
        assert traces(site.log, site.server.directory) == set()
        assert snapshots.kept(site.log)
