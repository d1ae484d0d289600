"""What the files in deploy/ assume of the product is true."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from streamrec.errors import SettingsError
from streamrec.server import run
from streamrec.settings import ENV_PREFIX, Settings, load_settings
from tests.support.servers import until
from tests.support.serving import KEYS, SHOP, bearing, serving

ROOT = Path(__file__).parents[1]
DEPLOY = ROOT / "deploy"
CONTAINERS = ["Dockerfile", "compose.yaml", "kubernetes/deployment.yaml"]


def found(pattern, *names):
    """Every match in these files, of which there must be one at least."""
    texts = [(DEPLOY / name).read_text(encoding="utf-8") for name in names]
    matches = [match for text in texts for match in re.findall(pattern, text, re.MULTILINE)]
    assert matches, pattern
    return matches


def test_every_variable_is_a_setting():
    files = *CONTAINERS, "kubernetes-sharded/front.yaml", "../docs/guides/deployment.md"
    named = found(rf"{ENV_PREFIX}(\w+)", *files)
    assert {name.lower() for name in named} - Settings.model_fields.keys() == set()


@pytest.mark.parametrize("name", ["kubernetes/streamrec.toml", "systemd/streamrec.toml"])
def test_the_settings_files_load_and_suggest_only_settings(name):
    load_settings(DEPLOY / name)
    assert set(found(r"^(?:# )?(\w+) = ", name)) <= Settings.model_fields.keys()


def test_every_port_is_the_workers():
    files = *CONTAINERS, "kubernetes/services.yaml", "prometheus/prometheus.yml"
    ports = found(r"(?:[pP]ort: |PORT=|EXPOSE |localhost:|127\.0\.0\.1:\d+:)(\d+)", *files)
    assert set(ports) == {str(Settings().port)}


def test_the_services_variables_would_stop_a_worker_and_are_turned_off(monkeypatch):
    monkeypatch.setenv("STREAMREC_SERVICE_HOST", "10.0.0.1")
    with pytest.raises(SettingsError):
        load_settings()
    assert found(r"^ +enableServiceLinks: (\w+)", "kubernetes/deployment.yaml") == ["false"]


def test_the_sharded_layout_has_a_dask_worker_for_each_partition_and_one_scheduler():
    front, shards, scheduler = (
        f"kubernetes-sharded/{name}.yaml" for name in ("front", "shards", "scheduler")
    )
    (partitions,) = found(r'PARTITIONS\n +value: "(\d+)"', front)
    assert int(found(r"^ +replicas: (\d+)", shards)[0]) >= int(partitions)
    ((name, port),) = set(found(r"tcp://([\w-]+):(\d+)", front, shards))
    assert found(r"kind: Service\nmetadata:\n +name: (\S+)", scheduler) == [name]
    assert set(found(r"(?:--port=|name: dask, \w*[pP]ort: )(\d+)", scheduler)) == {port}


def test_supervisors_wait_for_the_last_snapshot():
    (compose,) = found(r"stop_grace_period: (\d+)s", "compose.yaml")
    (systemd,) = found(r"TimeoutStopSec=(\d+)", "systemd/streamrec.service")
    grace, pause = found(r'(?:GracePeriodSeconds: |sleep, ")(\d+)', "kubernetes/deployment.yaml")
    assert min(int(compose), int(systemd), int(grace) - int(pause)) > run._STOP_SECONDS


def test_the_image_is_given_every_file_that_it_is_built_from():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {project["project"]["readme"], *packages, *found(r"deploy/[\w.-]+", "install.sh")}
    assert needed <= set(found(r"^!(.*)", "../.dockerignore"))


def test_the_probes_and_alerts_suit_a_worker_on_the_compose_files_redis(start_redis, monkeypatch):
    options = found(r'^ +- (--\S+)\n +- "?(\w+)', "compose.yaml")
    redis = start_redis(*(word for option in options for word in option))
    settings = {"redis_url": redis.url, "port": 0, "snapshot_interval": 0.05, **KEYS}
    with serving(SHOP, **settings) as http:
        assert http.get("/v1/status").json()["warnings"] == []
        for path in found(r"(?:path: |'GET', ')(/\w+)", *CONTAINERS):
            assert http.get(path, headers=bearing("no key")).status_code == 200

        (check,) = found(r'CMD \["python", "-c", "(.*)"\]', "Dockerfile")
        monkeypatch.setenv("STREAMREC_PORT", str(http.base_url.port))
        subprocess.run([sys.executable, "-c", check], check=True)

        until(lambda: http.get("/v1/status").json()["snapshot_age"] is not None)
        metrics = http.get("/metrics", headers=bearing(KEYS["read_key"])).text
        routes = http.get("/openapi.json").json()["paths"]

    # A family's heading stands there even while it has no series.
    served = set(re.findall(r"^(?:# TYPE )?(\w+)", metrics, re.MULTILINE))
    elsewhere = set() if sys.platform == "linux" else {"streamrec_process_resident_memory_bytes"}
    assert set(found(r"streamrec_\w+", "prometheus/alerts.yml")) - served <= elsewhere
    assert 'route="/v1/events",status="200"' in metrics
    # Or else `increase` would miss the first refusal.
    assert '_count{route="/v1/events",status="400"} 0.0' in metrics
    (timed,) = found(r"/v1/\((.*?)\)", "prometheus/alerts.yml")
    assert {f"/v1/{name}" for name in timed.split("|")} <= routes.keys()


def test_every_alert_has_a_rule_test_and_is_documented():
    alerts = set(found(r"alert: (\w+)", "prometheus/alerts.yml"))
    assert alerts == set(found(r'alertname="(\w+)"', "prometheus/alerts_test.yml"))
    assert alerts == set(found(r"`(Streamrec\w+)`", "../docs/guides/deployment.md"))


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no clone")
def test_the_scripts_keep_their_line_endings_in_a_clone_with_autocrlf(tmp_path):
    scripts = "deploy/install.sh", "deploy/streamrec-start"
    command = "git", "-c", "core.autocrlf=true", "checkout-index", f"--prefix={tmp_path}/"
    subprocess.run([*command, *scripts], cwd=ROOT, check=True)
    assert not any(b"\r" in (tmp_path / script).read_bytes() for script in scripts)


def test_the_start_script_copies_the_kernels_and_becomes_the_command(tmp_path):
    for folder in "bin", "kernels/engine":
        Path(folder).mkdir(parents=True)
    Path("kernels/engine/walk.nbi").write_text("compiled")
    command = Path("bin/streamrec")
    command.write_text('#!/bin/sh\necho "$$ $1 $(cat "$NUMBA_CACHE_DIR/engine/walk.nbi")"\n')
    command.chmod(0o755)
    start = [shutil.copy(DEPLOY / "streamrec-start", "bin"), "worker"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for _ in "a first start", "a restart":
        with subprocess.Popen(start, env=environment, stdout=subprocess.PIPE, text=True) as started:
            # The same process, so that signals reach the worker.
            assert started.stdout.read() == f"{started.pid} worker compiled\n"
