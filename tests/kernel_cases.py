"""Files of whole kernels, each with its launch and the memory before and after it. See docs/hardware/evidence.md."""

import json
import re
from functools import cache

import numpy as np

import emu
from emu import machine

MAP_FIELDS = ("dtype", "dims", "strides", "box", "element_strides", "interleave", "swizzle", "oob_fill")


class KernelCase:
    def __init__(self, entry, blobs):
        self.entry, self.blobs, self.name = entry, blobs, entry["name"]
        self.memory = {name: blobs[buffer["before"]].copy() for name, buffer in entry["buffers"].items()}
        self.text = blobs[entry["text"]].tobytes().decode()

    def argument(self, parameter):
        def view(pointer):
            return self.memory[pointer["buffer"]][pointer["offset"] :]

        if parameter["kind"] == "tensormap":
            return machine.TensorMap(view(parameter), **{name: parameter[name] for name in MAP_FIELDS})
        if parameter["kind"] == "struct":
            return machine.Struct(bytes.fromhex(parameter["hex"]), {x["at"]: view(x) for x in parameter["pointers"]})
        if parameter["kind"] == "scalar":
            return bytes.fromhex(parameter["hex"])
        return view(parameter) if parameter["kind"] == "pointer" else None

    def launch(self, **options):
        program = machine.load(self.text, **{name: self.entry[name] for name in ("target", "entry", "fuse")})
        shape = {name: self.entry[name] for name in ("grid", "block", "shared", "cluster")}
        return program.launch(args=[self.argument(each) for each in self.entry["params"]], **shape, **options)

    def wrong_buffers(self, after="after"):
        return [name for name, buffer in self.entry["buffers"].items() if not self._is_right(name, buffer, after)]

    def _is_right(self, name, buffer, after):
        if "reference" in buffer:  # nobody has recorded its bits
            values = self.memory[name].view(emu.get_format(buffer["dtype"]).dtype)
            return np.allclose(values, self.blobs[buffer["reference"]].view("f8"), buffer["rtol"], buffer["atol"])
        expected = self.blobs[buffer.get(after, buffer.get("after", buffer["before"]))]
        return buffer["role"] == "scratch" or np.array_equal(self.memory[name], expected)

    def assert_as_recorded(self):
        """The recorded bits or the planted fault, and a caveat just where one is due."""
        try:
            run = self.launch()
        except emu.workgroup.KernelError as error:
            assert error.kinds & set(self.entry.get("fault", {}).get("kinds", ())), f"{self.name}: {error}"
            return
        assert "fault" not in self.entry, f"{self.name}: missed {self.entry['fault']['what']}"
        is_repeatable = self.entry.get("deterministic", True)
        assert not is_repeatable or self.wrong_buffers() == [], self.name
        if not is_repeatable or any("reference" in buffer for buffer in self.entry["buffers"].values()):
            assert run.caveats, self.name
        elif run.target == "sm_90" and not re.search(r"\b(atom|red|cp\.reduce)\.", self.text):
            assert (run.caveats, run.evidence) == ((), "recorded"), self.name


@cache
def _opened(file):
    blobs = dict(np.load(file))
    return {entry["name"]: entry for entry in json.loads(blobs["manifest"].tobytes())["cases"]}, blobs


def names(file):
    with np.load(file) as archive:
        return [entry["name"] for entry in json.loads(archive["manifest"].tobytes())["cases"]]


def kernel_case(file, name):
    entries, blobs = _opened(file)
    return KernelCase(entries[name], blobs)
