import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from paths import assert_same_bits, gaussian

import emu
import golden
from golden.bringup.cases import generation
from golden.cli.cluster import executor_at

OP = emu.instruction("vortex-tfr", inputs="f16")
RUN = {"count": 4000, "seed": 5, "dots": True, "export": ["hex", "raw", "c"]}


class Counting(ThreadPoolExecutor):
    def __init__(self):
        super().__init__(1)
        self.starts = []

    def submit(self, work, shard):
        self.starts.append(shard.start)
        return super().submit(work, shard)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """The files from one process and one shard. After it, a run has 8 shards of 500."""
    golden.generate_dots(OP, RUN["count"], RUN["seed"]).export(tmp_path / "whole", RUN["export"])
    monkeypatch.setattr(generation, "SHARD_ELEMENTS", 8000)
    return contents(tmp_path / "whole")


def interrupted(folder, **options):
    def interrupt(done, total):
        if done >= 1500:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        golden.write_vectors(OP, folder, progress=interrupt, **RUN | options)
    (spool,) = folder.iterdir()
    return spool


@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_campaign_redoes_only_unfinished_or_damaged_shards(damaged, expected, tmp_path, monkeypatch):
    monkeypatch.setenv("WAVEMU_THREADS", "1")
    spool = interrupted(tmp_path / "out")
    if damaged:
        with open(spool / "d", "r+b") as file:
            file.seek(4 * 700)
            file.write(b"oops")
    with Counting() as executor:
        golden.write_vectors(OP, tmp_path / "out", executor=executor, **RUN)
    assert executor.starts == [500] * damaged + [1500, 2000, 2500, 3000, 3500]
    assert contents(tmp_path / "out") == expected


def test_another_runs_shards_are_neither_used_nor_lost(expected, tmp_path):
    spool = interrupted(tmp_path / "out", seed=6)
    golden.write_vectors(OP, tmp_path / "out", **RUN)
    assert (tmp_path / "out" / "case.npz").read_bytes() == expected["case.npz"]
    assert (spool / "journal").stat().st_size


class Killing:
    """Passes jobs on, but the worker that first gets the second one is killed while it holds it."""

    def __init__(self, executor, mark):
        self.executor, self.mark, self.jobs = executor, str(mark), 0

    def submit(self, work, job):
        def dying(job, mark=self.mark):
            if not os.path.exists(mark):
                open(mark, "w").close()
                os.kill(os.getpid(), signal.SIGKILL)
            return work(job)

        self.jobs += 1
        return self.executor.submit(dying if self.jobs == 2 else work, job)


def test_a_dask_cluster_gives_the_same_bytes_even_when_a_worker_is_killed(expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    rng = np.random.default_rng(0)
    a, b = gaussian(rng, "f16", (1100, 256)), gaussian(rng, "f16", (256, 1100))
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": 50,
    }
    with (
        distributed.LocalCluster(local_directory=tmp_path / "dask", **options) as cluster,
        executor_at(cluster.scheduler_address) as executor,
    ):
        golden.write_vectors(OP, tmp_path / "out", executor=Killing(executor, tmp_path / "first"), **RUN)
        product = emu.gemm(OP, a, b, executor=Killing(executor, tmp_path / "second"))
    assert (tmp_path / "first").exists() and (tmp_path / "second").exists()
    assert contents(tmp_path / "out") == expected
    assert_same_bits(product, emu.gemm(OP, a, b))


def test_a_malformed_address_is_refused():
    pytest.importorskip("distributed")
    with pytest.raises(emu.Error, match="No Dask scheduler answers at 'nonsense://'"), executor_at("nonsense://"):
        pass
