import gc
import weakref

import keras


def test_trained_recurrent_model_is_garbage_collected(create_tiny_model, sample):
    model = create_tiny_model("rnn")
    model.fit(sample.train[:8], verbose=0)
    table_reference = weakref.ref(model.get_layer("embedding").vectors.value)
    del model
    keras.backend.clear_session()
    gc.collect()
    assert table_reference() is None
