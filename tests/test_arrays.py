import numpy as np
import pytest
import torch

from lightning_coral.arrays import to_float64, to_tensor

MASKED = np.ma.array([1, -9999], mask=[False, True])
FORMS = {
    "masked array": (MASKED, [1, np.nan]),
    "masked rows in lists": ([[MASKED], [[3, 4]]], [[[1, np.nan]], [[3, 4]]]),
    "masked constant": ([1, np.ma.masked], [1, np.nan]),
    "tensors with gradients": ([torch.ones(2, requires_grad=True), torch.zeros(2).bfloat16()], [[1, 1], [0, 0]]),
    "big-endian, reversed": (np.array([1, 2], ">u2")[::-1], [2, 1]),
    "python float": (0.1, 0.1),
}


@pytest.mark.parametrize(("values", "expected"), FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("convert", [to_float64, to_tensor])
def test_every_form_keeps_its_values_and_its_mask(convert, values, expected):
    np.testing.assert_array_equal(convert(values), expected)


def test_copies_share_no_memory_and_keep_their_precision():
    values = np.ma.array([1, 2], np.float32)
    to_float64(values)[0] = to_tensor(values)[1] = 7
    assert values.tolist() == [1, 2] and to_tensor(values).dtype == torch.float32
    assert to_tensor(MASKED > 0, masked_as=False).tolist() == [True, False]
