import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from keras_nli.utils.packed_rows import pack_rows, unpack_rows
from keras_nli.utils.quantization import quantize_to_int8


def create_dequantized_matrix(row_count, width):
    generator = np.random.RandomState(0)
    values = generator.standard_normal((row_count, width)) * 10 ** generator.uniform(-6, 6, (row_count, 1))
    return np.multiply(*quantize_to_int8(values.astype(np.float32), axis=1))


@given(arrays(np.float32, array_shapes(min_dims=2, max_dims=2)), st.randoms())
def test_round_trip_preserves_every_bit_of_arbitrary_rows(rows, random):
    matrix = np.concatenate([rows, create_dequantized_matrix(*rows.shape)])
    matrix = matrix[random.sample(range(len(matrix)), len(matrix))]
    assert unpack_rows(pack_rows(matrix)).tobytes() == matrix.tobytes()


def test_only_modified_rows_are_stored_as_floats():
    matrix = create_dequantized_matrix(5000, 16)
    matrix[[7, 4321], 3] = np.nextafter(matrix[[7, 4321], 3], np.float32(np.inf))
    np.testing.assert_array_equal(pack_rows(matrix).float_rows, matrix[[7, 4321]])


@pytest.mark.parametrize(
    "matrix",
    [
        np.random.RandomState(0).standard_normal((50, 16)).astype(np.float32),
        create_dequantized_matrix(50, 16).astype(np.float64),
        np.zeros((0, 16), np.float32),
    ],
    ids=["unquantized", "float64", "empty"],
)
def test_incompressible_matrix_is_not_packed(matrix):
    assert pack_rows(matrix) is None
