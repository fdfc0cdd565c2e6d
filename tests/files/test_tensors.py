"""Other libraries' tensors, in and out."""

import numpy as np
import pytest
from paths import assert_same_bits

import emu
import golden
from emu.formats import FORMATS
from emu.values import as_array

torch = pytest.importorskip("torch")


class OnlyDLPack:
    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)


class OlderDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__()


class WithArray(OnlyDLPack):
    def __array__(self, dtype=None, copy=None):
        return self.tensor.numpy()


def any_bits(format):
    top = min(FORMATS[format].bits, 63)
    return emu.from_bits(np.random.default_rng(0).integers(0, 1 << top, (6, 8)), format)


@pytest.mark.parametrize("format", FORMATS)
def test_to_torch_keeps_every_bit(format):
    x = any_bits(format)[::-1]
    x.flags.writeable = False
    tensor = emu.to_torch(x)
    if format in ("e2m3", "e3m2", "s4", "u4"):
        assert tensor.double().tolist() == x.astype(float).tolist()
        return
    assert str(tensor.dtype).startswith(f"torch.{x.dtype.name}")
    assert_same_bits(as_array(tensor), x)


def test_to_torch_takes_one_result_and_registers():
    assert emu.to_torch(emu.cast(1.5, "bf16")[()]).item() == 1.5
    assert emu.to_torch(np.uint32([[1 << 31]])).tolist() == [[1 << 31]]
    with pytest.raises(emu.Error, match="in pairs along the last axis"):
        emu.to_torch(emu.cast([1, 2, 3], "e2m1"))


@pytest.mark.parametrize("wrapper", [OnlyDLPack, OlderDLPack, WithArray])
@pytest.mark.parametrize("format", ["f16", "bf16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0", "e2m1"])
def test_dlpack_carries_what_numpy_lacks(wrapper, format):
    x = any_bits(format)
    assert_same_bits(as_array(wrapper(emu.to_torch(x))), x)
    assert_same_bits(as_array(wrapper(emu.to_torch(x).T)), x.T)


def test_a_transposed_fp4_tensor_is_unpacked_along_its_own_axis():
    pairs = torch.tensor([[0x21, 0x43], [0x65, 0x07], [0x11, 0x22]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    torch.save(pairs.T, "x.pt")
    assert golden.read("x.pt").T.tolist() == [[0.5, 1, 1.5, 2], [3, 4, 6, 0], [0.5, 0.5, 1, 1]]


def test_from_bits_on_a_tensor():
    tensor = torch.tensor([0.5, -2], dtype=torch.bfloat16, requires_grad=True)
    assert emu.from_bits(tensor.view(torch.int16), "bf16").tolist() == [0.5, -2]
    with pytest.raises(emu.Error, match=r"has dtype bfloat16\..*emu\.to_bits"):
        emu.from_bits(tensor, "bf16")
    assert emu.from_bits(emu.to_bits(tensor), "bf16").tolist() == [0.5, -2]
