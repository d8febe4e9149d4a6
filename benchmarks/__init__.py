"""Times tinygrad_nn beside its peers. Run `python -m benchmarks --help`."""
