"""One test for each private Keras name that the package relies on."""

import json
import re
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_nli
from keras_nli.layers.base import flatten_layers
from keras_nli.model import keras_compat


class Wrapper(keras_compat.NetworkWrapper):
    def __init__(self, width=3):
        super().__init__()
        self._set_network(build_network(width))
        self.built = True

    def call(self, inputs):
        return self.network(inputs)


def build_network(width):
    inputs = keras.Input((2,))
    return keras.Model(inputs, keras.layers.Dense(width, name="output")(inputs))


def test_set_network_untracks_the_previous_network():
    model = Wrapper(width=3)
    model._set_network(build_network(width=5))
    assert [tuple(weight.shape) for weight in model.weights] == [(2, 5), (5,)]


def test_weights_file_stores_the_network_at_its_released_path(tmp_path):
    Wrapper().save_weights(tmp_path / "model.weights.h5")
    with h5py.File(tmp_path / "model.weights.h5") as file:
        assert set(file) == {"layers", "vars"} and set(file["layers"]) == {"functional"}
        assert file["layers/functional/layers/dense/vars/0"].shape == (2, 3)


@pytest.mark.parametrize("method_name", ["evaluate", "test_on_batch"])
def test_keras_calls_the_symbolic_build_override_under_a_strategy(method_name, monkeypatch):
    with tf.distribute.OneDeviceStrategy("CPU:0").scope():
        model = Wrapper()
        model.compile("sgd", "mse")
    batches, symbolic_build = [], keras.Model._symbolic_build

    def record_batch(self, data_batch):
        batches.append(data_batch)
        symbolic_build(self, data_batch=data_batch)

    monkeypatch.setattr(Wrapper, "_symbolic_build", record_batch)
    assert np.isfinite(getattr(model, method_name)(np.ones((4, 2)), np.ones((4, 3))))
    assert [batch[0].shape.as_list() for batch in batches] == [[None, 2]]


def test_saved_model_has_no_inferred_signature(tmp_path):
    model = Wrapper()
    model(np.ones((1, 2)))
    assert hasattr(keras.Model, "_default_save_signature")
    tf.saved_model.save(model, tmp_path)
    assert not tf.saved_model.load(tmp_path).signatures


def test_flatten_layers_lists_parents_before_children():
    inner_layer = keras.layers.Dense(1)
    outer_layer = keras.layers.TimeDistributed(inner_layer)
    assert flatten_layers(outer_layer) == [outer_layer, inner_layer]


def test_optimizer_passes_gradients_through_the_replaced_reduction():
    optimizer, variable = keras.optimizers.SGD(1.0), keras.Variable(0.0)
    keras_compat.disable_gradient_reduction(optimizer)
    (attribute_name,) = [name for name, value in vars(optimizer).items() if value is list]
    setattr(optimizer, attribute_name, lambda pairs: [(2 * gradient, target) for gradient, target in pairs])
    optimizer.apply([tf.constant(1.0)], [variable])
    assert variable.numpy() == -2


@pytest.mark.parametrize(
    ("base_class", "slot_names"),
    [
        (keras.optimizers.Adam, ["momentum", "velocity"]),
        (keras.optimizers.Adadelta, ["accumulated_grad", "accumulated_delta_var"]),
        (keras.optimizers.RMSprop, ["velocity"]),
    ],
)
def test_get_slots_returns_optimizer_state_of_variable(base_class, slot_names):
    optimizer = type("CustomOptimizer", (keras_compat.ExtensibleOptimizer, base_class), {})()
    variables = [keras.Variable(0.0, name=name) for name in ("kernel", "bias")]
    optimizer.build(variables)
    state = {variable.name: variable.value for variable in optimizer.variables}
    assert list(map(id, optimizer.get_slots(variables[1]))) == [id(state[f"bias_{name}"]) for name in slot_names]


def test_keras_calls_clip_gradients_override():
    class DoublingSGD(keras_compat.ExtensibleOptimizer, keras.optimizers.SGD):
        def clip_gradients(self, gradients):
            return [2 * gradient for gradient in super().clip_gradients(gradients)]

    variable = keras.Variable(0.0)
    DoublingSGD(1.0, clipvalue=3.0).apply([tf.constant(5.0)], [variable])
    assert variable.numpy() == -6


@pytest.fixture
def colliding_model_path(create_tiny_model, tmp_path, monkeypatch):
    """A BiLSTM file. Patches Keras's `id` to return a dtype policy's `shared_object_id` for each LSTM."""
    path = tmp_path / "model.keras"
    create_tiny_model("bilstm").save(path)
    with zipfile.ZipFile(path) as archive:
        layer_configs = json.loads(archive.read("config.json"))["config"]["network"]["layers"]
    policy_id = int(re.search(r'"shared_object_id": (\d+)', json.dumps(layer_configs))[1])
    serialization_globals = keras.saving.serialize_keras_object.__globals__
    monkeypatch.setitem(
        serialization_globals, "id", lambda value: policy_id if isinstance(value, keras.layers.LSTM) else id(value)
    )
    return path


def test_load_tolerates_address_collision_with_dtype_policy(colliding_model_path):
    assert keras_nli.load(colliding_model_path).name == "bilstm"


def test_address_collision_breaks_load_without_unshare_dtype_policies(colliding_model_path, monkeypatch):
    monkeypatch.setattr(keras_compat, "unshare_dtype_policies", lambda config: config)
    with pytest.raises(keras_nli.StorageError, match="DTypePolicy"):
        keras_nli.load(colliding_model_path)


def test_plot_model_resolves_model_to_dot_to_the_replacement():
    assert keras.utils.plot_model.__globals__["model_to_dot"] is keras.utils.model_to_dot
    assert keras.utils.model_to_dot.__wrapped__.__name__ == "model_to_dot"


def test_model_to_dot_draws_the_layers_of_the_network():
    pytest.importorskip("pydot")
    assert "<b>output</b> (Dense)" in keras.utils.model_to_dot(Wrapper()).to_string()
