import subprocess
import sys

from streamrec import Client


def test_commands_find_a_running_worker_until_sigterm_stops_it(cli):
    command = [sys.executable, "-m", "streamrec", "--namespace", "shop", "worker", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert any("INFO    ready" in line for line in worker.stderr)
            cli("rate", "u", "A", 5, "--namespace", "shop")
            state = cli("status", "--namespace", "shop", "--json").json()
            assert state["worker"].startswith("http://127.0.0.1:")
            assert state["ratings"] == 1
            assert state["worker"] in cli("status", "--namespace", "shop").out
        finally:
            worker.terminate()
            _, log = worker.communicate(timeout=60)
    assert worker.returncode == 0
    assert "stopping on SIGTERM" in log
    assert "none running" in cli("status", "--namespace", "shop").out


def test_status_names_a_rating_outside_the_inferred_scale(cli):
    with Client() as client:
        client.rate_many(
            range(5000), [k % 7 for k in range(5000)], [1 + k % 5 for k in range(5000)]
        )
        client.rate("typo", "A", 45)
    assert "1 outside the scale, counted as its nearer end: 45 by user typo" in cli("status").out
