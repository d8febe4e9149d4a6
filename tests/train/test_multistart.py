import _thread
import multiprocessing
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tinygrad_nn as tg
from tinygrad_nn import Value, datasets, nn, optim


def train_unseeded(seed):
    """The data, the weights and the shuffle all come from the start's own generator."""
    model = nn.MLP([2, 3, 1])
    return model, tg.fit(model, *datasets.moons(12), epochs=3, batch_size=4)


def scoring(score):
    return nn.Linear(1, 1), SimpleNamespace(final_loss=score)


def test_it_keeps_the_start_with_the_lowest_loss():
    X, y = datasets.xor()

    def train(seed):
        model = nn.MLP([2, 2, 1], seed=seed)
        return model, tg.fit(model, X, y, epochs=5, seed=seed)

    result = tg.multistart(train, 5, seed=0)
    assert result.scores == [train(seed)[1].final_loss for seed in result.seeds]
    assert len(set(result.scores)) == 5
    assert result.history.final_loss == result.scores[result.best] == min(result.scores)
    assert np.mean((result.model.predict(X)[:, 0] - y) ** 2) / 2 == pytest.approx(
        min(result.scores)
    )


@pytest.mark.parametrize(
    "make_executor",
    [
        lambda: ThreadPoolExecutor(1),
        lambda: ThreadPoolExecutor(4),
        lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn")),
    ],
    ids=["one thread", "four threads", "processes"],
)
def test_every_executor_gives_the_same_result_and_stays_open(make_executor):
    expected = tg.multistart(train_unseeded, 4, seed=1)
    with make_executor() as executor:
        found = tg.multistart(train_unseeded, 4, seed=1, executor=executor)
        assert executor.submit(abs, -1).result() == 1
    assert (found.scores, found.history.loss) == (expected.scores, expected.history.loss)
    np.testing.assert_equal(found.model.state_dict(), expected.model.state_dict())


def test_without_a_seed_it_follows_the_default_generator():
    tg.seed(3)
    first, second = (tg.multistart(train_unseeded, 2).scores for _ in range(2))
    tg.seed(3)
    assert tg.multistart(train_unseeded, 2).scores == first != second


@pytest.mark.parametrize("patience", [None, 2, 100])
def test_the_score_is_the_validation_loss_of_the_model_that_is_returned(patience):
    X, y = datasets.moons(20, seed=0)

    def train(seed):  # the better it learns, the worse it validates
        model = nn.MLP([2, 3, 1])
        return model, tg.fit(model, X, y, epochs=30, validation=(X, 1 - y), patience=patience)

    result = tg.multistart(train, 2, seed=0)
    assert result.history.val_loss[-1] > min(result.history.val_loss)
    assert min(result.scores) == pytest.approx(nn.squared_error(result.model(X), 1 - y).item())


def test_it_restarts_annealing_too():
    def train(seed):
        x = Value(tg.randn().item())
        return x, tg.anneal(lambda: x * x, x, steps=5)

    result = tg.multistart(train, 3, seed=0)
    assert min(result.scores) == pytest.approx(result.model.item() ** 2)


def train_at(rate):
    model = nn.MLP([2, 1], output="linear")
    sgd = optim.SGD(model.parameters(), rate)
    return model, tg.fit(model, *datasets.xor(), optimizer=sgd, epochs=40)


def test_a_start_that_diverges_scores_infinity():
    result = tg.multistart(lambda seed: train_at(1e9 if seed % 2 else 0.1), 6, seed=0)
    assert np.isinf(result.scores).tolist() == [seed % 2 == 1 for seed in result.seeds]
    assert min(result.scores) < max(result.scores) == np.inf


def test_nan_never_wins():
    result = tg.multistart(lambda seed: scoring(np.nan if seed % 2 else 1.0), 6, seed=0)
    assert set(result.scores) == {1, np.inf}
    assert result.best == result.scores.index(1)


def test_when_all_diverge_it_says_so():
    with pytest.raises(tg.DivergenceError, match=r"all 3 starts diverged.*epoch"):
        tg.multistart(lambda seed: train_at(1e9), 3)


def test_a_tie_goes_to_the_first_start_even_if_it_finishes_last():
    seeds = tg.multistart(scoring, 3, seed=0).seeds
    third_began = threading.Event()

    def train(seed):
        if seed == seeds[2]:
            third_began.set()
        assert seed != seeds[0] or third_began.wait(30)
        return seed, SimpleNamespace(final_loss=1.0)

    with ThreadPoolExecutor(2) as executor:
        assert tg.multistart(train, 3, seed=0, executor=executor).model == seeds[0]


def test_beaten_models_are_freed_while_it_runs():
    alive, counts = weakref.WeakSet(), []

    def train(seed):
        for _ in range(1000):  # a start takes longer than collecting one
            if len(alive) <= 3:
                break
            time.sleep(0.005)
        assert len(alive) <= 3
        model, history = scoring(seed)
        alive.add(model)
        counts.append(len(alive))
        return model, history

    with ThreadPoolExecutor(1) as executor:
        result = tg.multistart(train, 20, seed=0, executor=executor)
    assert len(counts) == 20
    assert list(alive) == [result.model]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_it_takes_no_more_threads_than_it_may_use_cpus():
    allowed, threads = os.sched_getaffinity(0), set()

    def train(seed):
        threads.add(threading.get_ident())
        time.sleep(0.01)
        return scoring(0.0)

    os.sched_setaffinity(0, {min(allowed)})
    try:
        tg.multistart(train, 4)
    finally:
        os.sched_setaffinity(0, allowed)
    assert len(threads) == 1


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def by_fit(model, X, y):
    tg.fit(model, X, y, epochs=10**9)


def by_hand(model, X, y):
    optimizer = optim.SGD(model.parameters(), 0.1)
    while True:
        nn.squared_error(model(X), y).backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("loop", [by_fit, by_hand])
def test_ctrl_c_stops_the_running_start(loop):
    stopped = threading.Event()

    def train(seed):
        try:
            time.sleep(0.1)
            _thread.interrupt_main()  # as on Windows, it wakes no thread that waits on a lock
            loop(nn.MLP([2, 2, 1], seed=0), *tg.datasets.xor())
        except KeyboardInterrupt:
            stopped.set()
            raise

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            tg.multistart(train, 1)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert stopped.wait(60)


SHARED = scoring(1.0)


@pytest.mark.parametrize(
    ("train", "starts", "error", "message"),
    [
        (scoring, 0, ValueError, "starts"),
        (nn.Linear(1, 1), 2, TypeError, "function of a seed"),
        (lambda seed: nn.Linear(1, 1), 2, TypeError, r"must return \(model, history\)"),
        (lambda seed: scoring(0)[::-1], 2, TypeError, r"must return \(model, history\)"),
        (lambda seed: SHARED, 2, ValueError, "same model"),
        (lambda seed: 1 / 0, 2, ZeroDivisionError, "division"),
    ],
)
def test_mistakes_are_raised_and_not_scored(train, starts, error, message):
    with pytest.raises(error, match=message):
        tg.multistart(train, starts)
