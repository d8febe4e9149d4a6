import os

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture(params=["eager", "native"])
def backend(request):
    return request.param


@pytest.fixture(params=[128, 256, 512])
def vector_bits(request, monkeypatch):
    """Compile as for a processor with narrower vectors."""
    monkeypatch.setenv("TINYGRAD_NN_VECTOR_BITS", str(request.param))
    return request.param
