import gc

import pytest
import tensorflow as tf

from keras_nli.text import strings


def assert_table_destroyed(handle):
    with pytest.raises(tf.errors.NotFoundError):
        tf.raw_ops.LookupTableSizeV2(table_handle=handle)


def test_table_collected_during_tracing_is_destroyed_without_affecting_its_export(tmp_path):
    module = tf.Module()
    module.table = strings.create_lookup_table(["dog"], [7], -1)
    module.look_up = tf.function(module.table.lookup, [tf.TensorSpec((), tf.string)])
    tf.saved_model.save(module, str(tmp_path))
    loaded_module, handle, references = tf.saved_model.load(tmp_path), module.table.resource_handle, [module]
    del module

    @tf.function(autograph=False)
    def release_references():
        references.clear()
        gc.collect()

    release_references()
    assert_table_destroyed(handle)
    assert loaded_module.look_up("dog") == 7


def test_table_collected_inside_explicit_graph_is_destroyed():
    references = [strings.create_lookup_table(["dog"], [7], -1)]
    handle = references[0].resource_handle
    with tf.Graph().as_default():  # as during ONNX export
        references.clear()
        gc.collect()
    assert_table_destroyed(handle)
