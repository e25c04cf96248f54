import numpy as np
import pytest
from scipy.special import expit


class ReferenceGRU:
    """The GRU of the published code, in NumPy. W, U and b hold the reset gate followed by the update gate."""

    def __init__(self, generator, input_dim, units):
        shapes = {"W": (input_dim, 2 * units), "U": (units, 2 * units), "b": (2 * units,)}
        shapes |= {"Wx": (input_dim, units), "Ux": (units, units), "bx": (units,)}
        self.units = units
        self.arrays = {
            name: generator.standard_normal(shape, "float32") / shape[0] ** 0.5 for name, shape in shapes.items()
        }

    def compute_states(self, inputs, initial_state=None):
        W, U, b, Wx, Ux, bx = self.arrays.values()
        h, states = np.zeros(self.units, "float32") if initial_state is None else initial_state, []
        for x in inputs:
            r, u = np.split(expit(x @ W + b + h @ U), 2)
            h = u * h + (1 - u) * np.tanh(x @ Wx + bx + r * (h @ Ux))
            states.append(h)
        return np.array(states)

    def get_keras_weights(self):
        arrays, units = self.arrays, self.units
        kernel, recurrent_kernel, bias = (
            np.concatenate([arrays[name][..., units:], arrays[name][..., :units], arrays[f"{name}x"]], -1)
            for name in "WUb"
        )
        return [kernel, recurrent_kernel, np.stack([bias, 0 * bias])]


class ReferenceEncoder:
    """A combine-skip encoder of three random `ReferenceGRU`s."""

    def __init__(self, generator, input_dim, units):
        sizes = (units, units // 2, units // 2)
        self.uni, self.forward, self.backward = (ReferenceGRU(generator, input_dim, size) for size in sizes)

    def encode_halves(self, uni_inputs, bi_inputs):
        bi_states = [self.forward.compute_states(bi_inputs)[-1], self.backward.compute_states(bi_inputs[::-1])[-1]]
        return {"uni": self.uni.compute_states(uni_inputs)[-1], "bi": np.concatenate(bi_states)}

    def get_keras_weights(self, half):
        grus = [self.uni] if half == "uni" else [self.forward, self.backward]
        return [array for gru in grus for array in gru.get_keras_weights()]


@pytest.fixture(scope="session")
def reference_gru_class():
    return ReferenceGRU


@pytest.fixture(scope="session")
def reference_encoder_class():
    return ReferenceEncoder


@pytest.fixture(scope="session")
def encoder(vector_file):
    """A random combine-skip model of dimension 8, over the first 200 words of `vector_file`."""
    from keras_nli.skipthoughts import SkipThoughts
    from keras_nli.text.vocabulary import Vocabulary

    generator = np.random.default_rng(0)
    vocabulary = Vocabulary(tuple(line.split()[0] for line in vector_file.read_text().splitlines()[:200]), buckets=4)
    table = vocabulary.build_embedding_table(generator.normal(size=(200, 6)))
    reference, halves = ReferenceEncoder(generator, 6, 4), ("uni", "bi")
    weights = {f"{half}/encoder": reference.get_keras_weights(half) for half in halves}
    weights |= {f"{half}/next": ReferenceGRU(generator, 10, 4).get_keras_weights() for half in halves}
    return SkipThoughts(vocabulary, table, weights, 4, "combine")
