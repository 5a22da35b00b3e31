"""What every executor promises, and what a private Ray instance adds."""

import ctypes
import ipaddress
import os
import signal
import sys
import time
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.neural_network import MLPRegressor
from threadpoolctl import threadpool_info

import wfo_dist
from tests.bars import market, ragged_market
from tests.cluster.network import wait_for
from tests.execution.toys import Toy, results
from tests.models import studies as models
from tests.portfolios.cases import study_of
from tests.sampling import test_sampled_walk as sampling
from tests.schemes import test_every_scheme as schemes
from wfo_dist import activity
from wfo_dist.data.dataset import BarsLost
from wfo_dist.engine import pipeline
from wfo_dist.errors import InputError, StrategyError, WfoError
from wfo_dist.execution import executor_for, open_executor
from wfo_dist.execution.placement import Placement


class Picky(WfoError):
    def __init__(self, symbol, line):
        super().__init__(f"{symbol} at line {line}")
        self.symbol = symbol


@pytest.fixture(scope="module")
def local():
    def state():
        variables = {
            name: value for name, value in os.environ.items() if not name.startswith(("PYTEST", "WFO"))
        }
        return variables, signal.getsignal(signal.SIGTERM), sys.excepthook

    before, others = state(), psutil.Process().children(recursive=True)
    with executor_for(Placement("local", limit=2, peak_bytes=2**28)) as executor:
        assert state()[0] == before[0]
        daemons = set(psutil.Process().children()) - set(others)
        executor.processes = lambda: daemons.union(*(daemon.children(recursive=True) for daemon in daemons))
        yield executor
        processes = executor.processes()
    assert state() == before
    assert not [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def auto():
    with open_executor("auto", 2) as executor:
        yield executor


@pytest.fixture(scope="module")
def shared():
    """The driver is one of the workers."""
    with executor_for(Placement("auto", 2, driver_works=True)) as executor:
        yield executor


@pytest.fixture(params=["off", "auto", "shared", "local"])
def executor(request):
    return open_executor("off", None) if request.param == "off" else request.getfixturevalue(request.param)


def test_each_task_finishes_once_in_every_stage(executor):
    for context in (100, 200):
        tasks = [Toy(number) for number in range(30)]
        finished = sorted(executor.run(context, iter(tasks)), key=lambda done: done.result)
        assert [done.result for done in finished] == list(range(context, context + 30))
        assert all(done.task is task for done, task in zip(finished, tasks, strict=True))
        assert all(done.cpu_seconds > 0 and 10**7 < done.peak_bytes < 10**11 for done in finished)


def test_a_worker_keeps_one_copy_of_the_context(executor):
    def count(number, context):
        context["seen"] += 1
        return context["seen"]

    context = {"seen": 0, "ballast": np.zeros(500_000)}
    assert results(executor, context, [Toy(n, count) for n in range(20)]).count(1) <= executor.workers


@pytest.mark.parametrize("error", [(Picky, "AAPL", 7), (BarsLost, "AAPL"), (KeyError, "x"), (SystemExit, 3)])
def test_an_exception_arrives_as_itself_and_is_not_retried(executor, error, tmp_path):
    def fail(number, context):
        (tmp_path / os.urandom(4).hex()).touch()
        raise error[0](*error[1:])

    with pytest.raises(error[0]) as raised:
        results(executor, 0, [Toy(0, fail)])
    expected = error[0](*error[1:])
    assert (type(raised.value), str(raised.value), vars(raised.value)) == (
        error[0],
        str(expected),
        vars(expected),
    )
    assert len(list(tmp_path.iterdir())) == 1
    assert results(executor, 1, [Toy(1)]) == [2]


def test_lack_of_memory_names_the_task(executor):
    with pytest.raises(WfoError, match="toy 5 ran out of memory"):
        results(executor, 0, [Toy(5, lambda *_: np.empty(2**56))])


def test_tasks_have_one_blas_thread_and_the_users_home(executor):
    def look(*_):
        return {pool["num_threads"] for pool in threadpool_info()}, Path.home()

    assert results(executor, 0, [Toy(0, look)]) == [({1}, Path.home())]


@pytest.mark.parametrize("kind", ["auto", "local"])
def test_a_killed_workers_task_runs_again(kind, request, tmp_path):
    local = request.getfixturevalue(kind)

    def die_once(number, context):
        if number == 2 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    assert results(local, 0, [Toy(n, die_once) for n in range(5)]) == [0, 1, 2, 3, 4]
    assert (tmp_path / "died").exists()
    assert local.cpu_seconds > 0


@pytest.mark.parametrize("kind", ["auto", "local"])
def test_a_crash_names_the_cell_and_is_not_retried(kind, request, tmp_path):
    def crash(number, context):
        (tmp_path / os.urandom(4).hex()).touch()
        with activity.calling("trend", "AAPL", {"fast": 5, "kind": "ema"}):
            ctypes.string_at(0)

    executor = request.getfixturevalue(kind)
    with pytest.raises(StrategyError, match=r"trend\(fast=5, kind='ema'\) on AAPL crashed .*SIGSEGV"):
        results(executor, 0, [Toy(0, crash)])
    assert len(list(tmp_path.iterdir())) == 1
    assert results(executor, 1, [Toy(n) for n in range(4)]) == [1, 2, 3, 4]


def test_a_crash_is_seen_even_if_the_cell_has_forked(auto, tmp_path):
    def crash(number, context):
        if not (child := os.fork()):
            time.sleep(20)
            os._exit(0)
        (tmp_path / "child").write_text(str(child))
        os._exit(7)

    with pytest.raises(WfoError, match="exit status 7"):
        results(auto, 0, [Toy(0, crash)])
    child = psutil.Process(int((tmp_path / "child").read_text()))
    assert child.status() != psutil.STATUS_ZOMBIE
    child.kill()


def test_workers_ask_ray_for_the_memory_that_the_plan_expects(local):
    import ray

    results(local, 0, [Toy(number) for number in range(4)])
    wait_for(
        lambda: ray.cluster_resources()["memory"] - ray.available_resources()["memory"] == 2 * 2**28,
        "two",
        30,
    )


def test_a_private_instance_is_on_loopback_in_a_private_folder(local):
    raylets, sockets, commands = [], [], []
    for process in local.processes():
        with suppress(psutil.NoSuchProcess):  # A worker that an earlier test stopped may be just ending.
            sockets += process.net_connections()
            commands.append(" ".join(process.cmdline()))
            raylets += [process] if process.name() == "raylet" else []
    addresses = {end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end}
    assert addresses and all(ipaddress.ip_address(address).is_loopback for address in addresses)
    (raylet,) = raylets
    variables = raylet.environ()
    assert Path(variables["HOME"]).stat().st_mode & 0o077 == 0
    assert not [command for command in commands if variables["RAY_AUTH_TOKEN"] in command]


def test_a_private_instance_refuses_a_client_without_its_token(local, tmp_path):
    import ray

    client = f"import ray; ray._raylet.GcsClient(address={ray.get_runtime_context().gcs_address!r})"
    variables = os.environ | {"HOME": str(tmp_path), "RAY_AUTH_TOKEN": "another"}
    process = psutil.Popen([sys.executable, "-c", client], env=variables, stderr=-1, text=True)
    assert "AuthenticationError" in process.communicate(timeout=60)[1]


def test_a_programs_own_ray_is_used_and_left_running(local):
    with open_executor("local", None) as guest:
        assert guest.workers == 2
    assert results(local, 1, [Toy(1)]) == [2]


@pytest.fixture
def here_and_on_ray(local, tmp_path, monkeypatch):
    """Runs a study both ways. The workers are kept from one study to the next, since each takes seconds to start."""

    def run(study, frames):
        here = wfo_dist.run(study, frames, tmp_path / "here", ray="off")
        with monkeypatch.context() as patch:
            patch.setattr(pipeline, "executor_for", lambda _: nullcontext(local))
            there = wfo_dist.run(study, frames, tmp_path / "there", ray="local", workers=2)
        assert there.summary["work"]["workers"] == 2
        for name in {"oos", "folds", "trades", "surface", "forecasts", "passes"} & here.tables.keys():
            pd.testing.assert_frame_equal(
                *(result.tables[name].to_pandas() for result in (here, there)), check_exact=True
            )
        assert len(here.oos) and here.summary["trials"] == there.summary["trials"]
        assert all(
            here.summary["evidence"][name] == there.summary["evidence"][name] for name in ("noise", "pbo")
        )
        return here

    return run


@pytest.mark.parametrize("name", ["Events", "Paths", "last period"])
def test_ray_gives_the_same_bits_in_each_scheme(here_and_on_ray, name, tmp_path):
    here_and_on_ray(schemes.named(name, tmp_path), schemes.FRAMES)


def test_ray_gives_the_same_bits_for_a_sampler(here_and_on_ray):
    here_and_on_ray(sampling.study(evidence={"noise_paths": 2}), sampling.BARS)


def test_ray_gives_the_same_bits_for_a_model(here_and_on_ray):
    use = wfo_dist.model(
        models.changes, estimator=models.scaled(MLPRegressor(hidden_layer_sizes=8)), horizon=1
    )
    here = here_and_on_ray(models.study(use, model={"passes": 4, "gates": []}), market(2, 330))
    assert len(here.tables["forecasts"]) and len(here.tables["passes"])


def test_ray_and_a_second_run_give_the_same_bits_for_a_portfolio(here_and_on_ray, tmp_path):
    grid = {"lookback": [4, 9], "count": [2, 3], "rebalance": ["1w", "1mo"]}
    study, frames = study_of(grid, evidence={"noise_paths": 2}), ragged_market(8, 300, 4)
    here, again = here_and_on_ray(study, frames), wfo_dist.run(study, frames, tmp_path / "here")
    assert again.oos.equals(here.oos) and again.surface.equals(here.surface)
    assert again.summary["evidence"]["noise"] == here.summary["evidence"]["noise"]
    assert (again.summary["work"]["computed"], again.summary["trials"]) == (0, {"study": 8, "global": 8})


def test_a_count_of_workers_must_be_positive():
    with pytest.raises(InputError, match="--workers is 0"):
        open_executor("local", 0)
