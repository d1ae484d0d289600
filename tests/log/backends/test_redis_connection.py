"""Ways to reach Redis, and that none of them shows the password."""

import shutil
import subprocess
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import redis

from streamrec import Client
from streamrec.errors import LogError, SettingsError
from streamrec.log.backends.redis import RedisLog
from streamrec.server.run import BackgroundWorker
from streamrec.settings import load_settings
from tests.support.servers import free_port, until
from tests.support.stores import held

PASSWORD = "hunter2"


@pytest.fixture(params=["password", "user", "tls", "unix"])
def url(request, start_redis):
    locked = "--requirepass", PASSWORD
    if request.param == "password":
        yield f"redis://:{PASSWORD}@127.0.0.1:{start_redis(*locked).port}/2"
    elif request.param == "user":
        rights = "on", f">{PASSWORD}/@", "~streamrec:*", "~{streamrec:*", "+@all", "-@dangerous"
        server = start_redis(*locked, "--user", "shop", *rights)
        yield f"redis://shop:{PASSWORD}%2F%40@127.0.0.1:{server.port}"
    elif request.param == "tls":
        port = start_tls(start_redis, *locked)
        yield f"rediss://:{PASSWORD}@127.0.0.1:{port}?ssl_ca_certs=cert.pem"
    else:
        with TemporaryDirectory() as short:  # a socket's path has about 100 bytes at most
            start_redis(*locked, "--unixsocket", f"{short}/s")
            yield f"unix://{short}/s?db=1&password={PASSWORD}"


def start_tls(start_redis, *options, name="IP:127.0.0.1"):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem "
        f"-out cert.pem -subj /CN=test -addext subjectAltName={name}"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    port, here = free_port(), Path.cwd()
    files = "--tls-cert-file", here / "cert.pem", "--tls-key-file", here / "key.pem"
    files += "--tls-ca-cert-file", here / "cert.pem"
    start_redis("--tls-port", port, "--tls-auth-clients", "no", *files, *options)
    return port


def test_no_new_connection_over_tls_fails(start_redis):
    url = f"rediss://127.0.0.1:{start_tls(start_redis)}?ssl_ca_certs=cert.pem"

    def connect(_):
        with closing(RedisLog(url, "test")) as log:
            return log.record("anything")

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(connect, range(32))) == [None] * 32


def test_a_cluster_whose_certificate_names_a_host_is_reached_by_that_name(start_redis):
    options = ["--cluster-enabled", "yes", "--cluster-port", free_port(), "--tls-cluster", "yes"]
    options += ["--cluster-announce-ip", "127.0.0.1", "--cluster-announce-hostname", "localhost"]
    port = start_tls(start_redis, *options, name="DNS:localhost")
    url = f"rediss://localhost:{port}?ssl_ca_certs=cert.pem"
    with redis.Redis.from_url(url, protocol=2) as node:
        node.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        until(lambda: b"cluster_state:ok" in node.execute_command("CLUSTER", "INFO"))
    with Client(redis_url=url) as client:
        client.rate("u", "A", 1)
        assert held(client) == {"A": 1}


def test_it_works_and_never_shows_the_password(url, caplog):
    caplog.set_level("DEBUG", "streamrec")
    with BackgroundWorker(load_settings(redis_url=url, port=0)), Client(redis_url=url) as client:
        client.rate("u", "A", 1)
        client.compact()
        status = client.status()
        assert (held(client), bool(status.worker)) == ({"A": 1}, True)
    with pytest.raises(LogError, match="check the password") as refused:
        Client(redis_url=url.replace(PASSWORD, PASSWORD + "x")).status()
    assert PASSWORD not in f"{caplog.text} {status} {client.store} {refused.value}"


def test_an_unknown_certificate_is_refused(start_redis):
    with pytest.raises(LogError, match="certificate"):
        Client(redis_url=f"rediss://127.0.0.1:{start_tls(start_redis)}").status()


@pytest.mark.parametrize(
    "template",
    [
        "host:6379",
        "redis://:{}/x@host",
        "redis://:12#{}@host",
        "redis://:12?{}@host",
        "redis://:{}@host/zero",
        "redis://:{}@host?pasword=1",
        "unix://:{}/x@/socket",
    ],
)
def test_a_malformed_url_is_explained_without_quoting_it(template):
    url = template.format(PASSWORD)
    with pytest.raises(SettingsError, match="redis_url") as raised:
        Client(redis_url=url)
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))


def test_a_stopped_server_and_a_taken_key_are_explained(start_redis):
    server = start_redis()
    redis.Redis.from_url(server.url).set("streamrec:events", "text")
    with Client(redis_url=server.url) as client:
        with pytest.raises(LogError, match="choose another namespace"):
            client.rate("u", "A", 1)
        server.kill()
        with pytest.raises(LogError, match=f"{server.port}/0 is unreachable .* check redis_url"):
            client.recommend("u")


def test_a_file_that_is_no_log_is_explained_and_left_alone():
    Path(".streamrec").mkdir()
    Path(".streamrec/streamrec.sqlite3").write_text("something else " * 100)
    with Client() as client, pytest.raises(LogError, match="not a database"):
        client.rate("u", "A", 1)
    assert Path(client.store).read_text() == "something else " * 100
