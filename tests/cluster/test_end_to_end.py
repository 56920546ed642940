"""The commands that start a cluster, as a user runs them."""

import dataclasses
import json
import signal
import socket

import psutil
import pytest

from tests.cluster.harness import THREE_TIERS, Gated, free_port, is_alive, wait_for


def test_a_live_replay_of_the_papers_trace_scores_as_simulated(cluster, workloads):
    topology, trace = workloads / "paper/env-b.toml", workloads / "paper/authors-two-sites.csv"
    cluster.dev("--store", cluster.redis().url, topology=topology.read_text())
    simulated = json.loads(cluster.run("simulate", "--topology", topology, "--trace", trace, "--json").stdout)
    live = json.loads(cluster.run("replay", "--trace", trace, "--speed", 3, "--json").stdout)
    assert live["states"] == {"succeeded": 63}
    assert live["reasons"]["model"] and "fallback" not in live["reasons"]
    # Looser than at full speed: sped up, and on a loaded machine, every delay counts three times.
    assert live["loss"] == pytest.approx(simulated["loss"], abs=0.15)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_dev_leaves_no_process_behind(cluster, number):
    dev = cluster.dev(topology=THREE_TIERS.replace('"far-edge"', '"far-edge"\nhosts = 1\ncores = 2', 1))
    job = Gated(cluster, cluster.client(), at_most_once=False)
    family = [process.pid for process in psutil.Process(dev.pid).children(recursive=True)]
    assert len(family) >= 3
    dev.popen.send_signal(number)
    assert dev.popen.wait(60) == (0 if number == signal.SIGINT else -number)
    wait_for(lambda: not any(map(is_alive, family)) and not job.is_running())


def assert_one_line(done, exit_code, words):
    assert (done.returncode, done.stderr.count("\n")) == (exit_code, 1), done.stderr
    assert words in done.stderr


def test_a_clients_mistakes_get_one_line_and_an_exit_code(shared, tmp_path):
    (tmp_path / "bad.csv").write_text("id,arrival,duration,cores,origin\n1,soon,1,1,lab\n")
    dataclasses.replace(shared.admin, token="eb_guess").save(tmp_path / "wrong.toml")
    dataclasses.replace(shared.admin, addresses=(f"127.0.0.1:{free_port()}",)).save(tmp_path / "away.toml")
    for arguments, exit_code, words in (
        ("submit --origin mars -- true", 2, "unknown site 'mars'"),
        ("submit --origin lab --cores 5 -- true", 2, "ask for at most 4"),
        ("submit --origin lab --wait -- no-such-program", 127, "'no-such-program' is not on this node"),
        (f"replay --trace {tmp_path}/bad.csv", 2, "bad.csv"),
        (f"jobs --config {tmp_path}/wrong.toml", 77, "does not know this token"),
        (f"jobs --config {tmp_path}/away.toml", 69, "cannot reach a broker"),
    ):
        assert_one_line(shared.run(*arguments.split()), exit_code, words)


def test_an_operators_mistakes_get_one_line_and_an_exit_code(shared, tmp_path):
    (tmp_path / "bad.toml").write_text('[sites.lab]\ntier = "far-edge"\nlinks = ["nowhere"]\n')
    broker = f"broker --state-dir {tmp_path} --listen 127.0.0.1 --port 0 --web-port 0"
    # Shared as gRPC would share it by default.
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        for arguments, exit_code, words in (
            (f"{broker} --topology {tmp_path}/bad.toml", 2, "nowhere"),
            (f"{broker} --port {taken.getsockname()[1]}", 73, "the port is taken"),
            (f"dev --state-dir {tmp_path} --port {taken.getsockname()[1]}", 73, "the port is taken"),
            (f"{broker} --store redis://127.0.0.1:{free_port()}", 69, "cannot use Redis"),
        ):
            assert_one_line(shared.run(*arguments.split()), exit_code, words)
