"""Clusters that are empty, lost or on other code. Each is a Dask cluster in this process, on the loopback address."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import emu
from emu import threads
from golden.cli import cluster as command

distributed = pytest.importorskip("distributed")
TRACEBACK_LOGS = ("distributed.client", "tornado.application")


@pytest.fixture
def cluster(tmp_path):
    where = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "local_directory": tmp_path}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=40, processes=False, silence_logs=50, **where) as it:
        yield it


def run(executor, work=abs, count=3):
    return dict(threads.completed(work, ((job, job) for job in range(count)), count, executor))


def test_a_worker_on_other_code_is_refused_before_any_work(cluster):
    with (
        mock.patch("distributed.Client.run", return_value={"tcp://w": "wavemu 0.0.1, source 1234"}),
        pytest.raises(emu.Error, match=r"The worker tcp://w has wavemu 0\.0\.1, source 1234, but this process has"),
        command.executor_at(cluster.scheduler_address),
    ):
        pass


def test_each_job_checks_its_own_worker(monkeypatch):
    def identity(packages):
        return "ours" if threading.current_thread() is threading.main_thread() else "theirs"

    monkeypatch.setattr(threads, "code_identity", identity)
    with (
        ThreadPoolExecutor(1) as pool,
        pytest.raises(emu.Error, match="A worker has theirs, but this process has ours"),
    ):
        run(pool)


def test_a_change_in_any_source_file_is_other_code(tmp_path):
    source = tmp_path / "emu/deep/module.py"
    source.parent.mkdir(parents=True)
    identities = set()
    for text in ("x = 1\n", "x = 1\r\n", "x = 2\n"):
        source.write_bytes(text.encode())
        with mock.patch.object(threads, "__file__", str(tmp_path / "emu/threads.py")):
            identities.add(threads.code_identity.__wrapped__(("emu",)))
    assert len(identities) == 2


def test_as_many_jobs_are_in_flight_as_the_workers_can_take(cluster):
    all_running = threading.Barrier(100, timeout=60)
    with ThreadPoolExecutor(100) as pool:
        assert len(run(pool, lambda job: all_running.wait(), 100)) == 100
    with command.executor_at(cluster.scheduler_address) as executor, distributed.Client(cluster) as client:
        assert threads._capacity(executor) == threads._capacity(client.get_executor()) == 40


def test_a_cluster_without_workers_is_not_waited_for(cluster, monkeypatch, capsys):
    monkeypatch.setattr(command, "WORKER_SECONDS", 0.3)
    with command.executor_at(cluster.scheduler_address) as executor:
        cluster.scale(0)
        cluster.sync(cluster._correct_state)
        with pytest.raises(emu.Error, match="No worker has joined"):
            run(executor)
    assert "has no worker" in capsys.readouterr().err


def test_a_lost_scheduler_is_named(cluster, monkeypatch):
    monkeypatch.setattr(command, "CONNECT_SECONDS", 2)
    with pytest.raises(emu.Error, match="was lost"), command.executor_at(cluster.scheduler_address) as executor:
        assert run(executor) == {0: 0, 1: 1, 2: 2}
        assert not any(logging.getLogger(log).isEnabledFor(logging.ERROR) for log in TRACEBACK_LOGS)
        cluster.close()
        run(executor)
