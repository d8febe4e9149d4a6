"""What release 0.1 pickled still opens. The fixture never changes."""

import pickle
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

import tinygrad_nn as tg


def test_a_model_its_history_and_a_graph():
    saved = pickle.loads((Path(__file__).parents[1] / "fixtures/release-0.1.pickle").read_bytes())
    X, y = tg.datasets.xor()
    assert_allclose(saved["model"].predict(X), saved["predicted"])
    resumed = tg.fit(
        saved["model"], X, np.eye(2)[y], optimizer=saved["history"].optimizer, epochs=9
    )
    assert resumed.loss[-1] < saved["history"].loss[-1]
    saved["graph"].backward()
    assert_allclose(saved["x"].grad, 2 * np.array([1, 2]) * np.exp([1, 4]))
