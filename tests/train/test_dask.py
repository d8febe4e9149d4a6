"""multistart and a grid search on a real cluster of worker processes, with one killed midway."""

import os
from functools import partial

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker
from sklearn.model_selection import GridSearchCV

import tinygrad_nn as tg
from tinygrad_nn import datasets, nn
from tinygrad_nn.sklearn import MLPClassifier

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = datasets.moons(60, seed=0)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=tmp_path_factory.mktemp("dask"),
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(params=["undisturbed", "a worker is killed"])
def fate(request, tmp_path, client):
    """A function for jobs to call. The third job that calls it on a worker kills that worker."""

    def meet(folder, deadly):
        try:
            get_worker()
        except ValueError:
            return
        for turn in range(100):
            try:
                (folder / str(turn)).touch(exist_ok=False)
            except FileExistsError:
                continue
            if deadly and turn == 2:
                (folder / "killed").touch()
                os._exit(9)  # at once, with no clean-up
            return

    client.wait_for_workers(2, timeout=120)  # left with one, joblib would run the jobs here
    yield partial(meet, tmp_path, deadly := request.param != "undisturbed")
    assert (tmp_path / "3").exists()  # the jobs did run on the workers
    assert (tmp_path / "killed").exists() == deadly


def test_multistart_equals_a_local_run(client, fate):
    def train(seed, X=X, Y=Y):
        model = nn.Sequential(nn.Linear(2, 6), nn.Tanh(), nn.Dropout(0.1), nn.Linear(6, 1))
        history = tg.fit(model, X, Y, epochs=20, backend="native")
        fate()
        return model, history

    local = tg.multistart(train, 6, seed=0)
    remote = tg.multistart(train, 6, seed=0, executor=client.get_executor())
    assert len(set(local.scores)) == 6
    assert remote.scores == local.scores
    assert (remote.history.backend, remote.history.loss) == ("native", local.history.loss)
    np.testing.assert_equal(remote.model.state_dict(), local.model.state_dict())


def test_a_grid_search_equals_a_local_run(client, fate):
    def score(model, X, y):
        fate()
        return -model.loss_

    def search(jobs):
        model = MLPClassifier((6,), max_iter=20, random_state=0)
        grid = {"learning_rate_init": [0.001, 0.01, 0.1]}
        return GridSearchCV(model, grid, scoring=score, cv=2, n_jobs=jobs).fit(X, Y)

    local = search(1)
    with client.as_current(), joblib.parallel_config(backend="dask", client=client):
        remote = search(-1)
    for fold in ("split0_test_score", "split1_test_score"):
        np.testing.assert_array_equal(remote.cv_results_[fold], local.cv_results_[fold])
    np.testing.assert_array_equal(remote.predict_proba(X), local.predict_proba(X))
