"""Small kernels in AMD's LLVM IR, written in the tests themselves."""

import numpy as np

from emu import machine

SLOT = 256  # bytes for each value of each thread


def module(body, parameters="ptr addrspace(1) %out", before="", attributes=""):
    """%tid is the thread's number, and %own its word of %out, if there is one."""
    own = "%own = getelementptr i32, ptr addrspace(1) %out, i32 %tid" if "%out" in parameters else ""
    return f"""{before}
    define amdgpu_kernel void @k({parameters}) #0 {{
    entry:
      %tid = call i32 @llvm.amdgcn.workitem.id.x()
      {own}
      {body}
      ret void
    }}
    attributes #0 = {{ {attributes} }}
    """


def launch(text, *args, target="gfx942", block=64, fuse=None, **options):
    return machine.load(text, target, fuse=fuse).launch(block=block, args=list(args), **options)


def words(body, *, before="", block=64, **options):
    """What a kernel leaves in %out, which has a word for each thread."""
    out = np.zeros(block, np.uint32)
    launch(module(body, before=before), out, block=block, **options)
    return out.tolist()


def _slots(values):
    if isinstance(values, np.ndarray):
        rows = values.reshape(len(values), -1).view(np.uint8)
        return np.ascontiguousarray(np.pad(rows, ((0, 0), (0, SLOT - rows.shape[1]))))
    return np.array([list(each.to_bytes(SLOT, "little")) for each in values], np.uint8)


class Evaluated:
    """Each thread loads %a, %b and so on, given as (type, an integer or an array for each thread), and stores %r."""

    def __init__(self, body, result, *inputs, attributes="", before="", **options):
        names = "abcde"[: len(inputs)]
        lines = [f"%{x}.at = getelementptr [{SLOT} x i8], ptr %{x}.all, i32 %tid" for x in (*names, "r")]
        lines += [f"%{x} = load {type}, ptr %{x}.at" for x, (type, _) in zip(names, inputs, strict=True)]
        lines += [body, f"store {result} %r, ptr %r.at"]
        text = module("\n".join(lines), ", ".join(f"ptr %{x}.all" for x in (*names, "r")), before, attributes)
        self.bytes = np.zeros((len(inputs[0][1]), SLOT), np.uint8)
        self.run = launch(text, *(_slots(each) for _, each in inputs), self.bytes, block=len(self.bytes), **options)

    @property
    def integers(self):
        return [int.from_bytes(row.tobytes(), "little") for row in self.bytes]

    def array(self, dtype, count=None):
        return self.bytes.view(dtype)[:, slice(count) if count else 0]
