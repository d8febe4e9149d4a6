import numpy as np
from op_samples import SAMPLES

import tinygrad_nn as tg
from tinygrad_nn import Value, nn
from tinygrad_nn.engine.backward import ancestors
from tinygrad_nn.explain.checking.phrases import Phrases
from tinygrad_nn.explain.names import given_names, node_names


def test_a_suffix_never_takes_another_label():
    leaves = [Value(1.0, label) for label in ("w", "w", "w_2", "w", "t1", "L")]
    names = node_names(ancestors([sum(leaves[1:], leaves[0])]))
    assert [names[leaf] for leaf in leaves] == ["w", "w_3", "w_2", "w_4", "t1", "L"]
    assert len(set(names.values())) == len(names) == 11


def test_modules_name_their_parameters_and_results():
    model = nn.Sequential(nn.Linear(2, 3), tg.tanh, nn.Linear(3, 1))
    nodes = ancestors([nn.mse(model(np.ones((4, 2))), np.ones(4))])
    names = given_names(nodes)
    assert all(names[parameter] == path for path, parameter in model.named_parameters())
    assert {"layers.0.out", "layers.2.out"} < set(names.values())
    assert {"x", "y", "L"} < set(node_names(nodes).values())


def test_two_networks_in_one_module_go_by_their_paths():
    class Autoencoder(nn.Module):
        def __init__(self):
            self.encoder, self.decoder = nn.MLP([3, 2]), nn.MLP([2, 2, 3])

        def forward(self, x):
            return self.decoder(self.encoder(x))

    model = Autoencoder()
    names = given_names(ancestors([model(np.ones(3))]))
    assert all(names[parameter] == path for path, parameter in model.named_parameters())
    assert {"encoder.layers.0.pre", "decoder.layers.1.out"} < set(names.values())


def test_a_hint_can_point_at_any_operation():
    for sample in SAMPLES:
        root = sample.function(*map(Value, sample.inputs))
        phrases = Phrases(root, {}, {})
        for node in ancestors([root]):
            assert node.op is None or 0 < len(phrases.equation(node)) < 80
