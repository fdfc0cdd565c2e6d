"""Record the kernels that PyTorch's Inductor emits, and run them in wavemu. See docs/running/ptx.md.

python benchmarks/ptx_on_gpu/inductor_kernels.py record inductor.npz     # needs the GPU, PyTorch and Triton
python benchmarks/ptx_on_gpu/inductor_kernels.py check inductor.npz      # anywhere
"""

import hashlib
import json
import multiprocessing
import struct
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from kernel_cases import kernel_case, names

PACKINGS = {"i1": "?", "u1": "?", "i8": "b", "i16": "h", "i32": "i", "i64": "q", "u32": "I", "u64": "Q"}
PACKINGS |= {"fp16": "e", "fp32": "f", "fp64": "d"}
HIDDEN_ARGUMENTS = 4  # of a launcher, before the kernel's own
SCRATCH_POINTERS = 2
LARGEST_CASE = 1 << 21  # bytes
PROCESSES = 8


class Recorder:
    """Keeps the first launch of each kernel that Triton compiles."""

    def __init__(self) -> None:
        from triton.compiler.compiler import CompiledKernel

        self.model, self.cases, self.blobs, self._seen = "", [], {}, set()
        launcher = CompiledKernel.run.fget
        CompiledKernel.run = property(lambda kernel: lambda *given: self._launch(kernel, launcher(kernel), given))

    def _blob(self, data: bytes) -> str:
        key = hashlib.sha256(data).hexdigest()[:16]
        self.blobs[key] = np.frombuffer(data, np.uint8)
        return key

    def _launch(self, kernel: Any, launch: Any, given: tuple[Any, ...]) -> None:
        import torch

        values = given[5 + HIDDEN_ARGUMENTS :]
        storages = {x.untyped_storage().data_ptr(): x.untyped_storage() for x in values if torch.is_tensor(x)}
        memory = [torch.empty(0, dtype=torch.uint8, device="cuda").set_(each) for each in storages.values()]
        if kernel.hash in self._seen or sum(map(len, memory)) > LARGEST_CASE:
            launch(*given)
            return
        self._seen.add(kernel.hash)
        before, outcomes = [each.cpu() for each in memory], []
        for _ in range(3):
            for each, contents in zip(memory, before, strict=True):
                each.copy_(contents)
            launch(*given)
            outcomes.append([self._blob(each.cpu().numpy().tobytes()) for each in memory])
        buffers = {
            f"buffer{at}": {"role": "inout", "before": self._blob(contents.numpy().tobytes()), "after": after}
            for at, (contents, after) in enumerate(zip(before, outcomes[0], strict=True))
        }
        parameters = []
        for type, value in zip(kernel.src.signature.values(), values, strict=False):
            if torch.is_tensor(value):
                start = value.untyped_storage().data_ptr()
                buffer = f"buffer{list(storages).index(start)}"
                parameters.append({"kind": "pointer", "buffer": buffer, "offset": value.data_ptr() - start})
            elif type != "constexpr":
                parameters.append({"kind": "scalar", "hex": struct.pack(f"<{PACKINGS[type]}", value).hex()})
        metadata = kernel.metadata
        self.cases.append(
            {
                "name": f"{self.model}.{sum(each['name'].startswith(self.model + '.') for each in self.cases)}",
                "text": self._blob(kernel.asm["ptx"].encode()),
                "target": "sm_90",
                "entry": metadata.name,
                "fuse": metadata.enable_fp_fusion,
                "grid": list(given[:3]),
                "block": [32 * metadata.num_warps, 1, 1],
                "cluster": [1, 1, 1],
                "shared": metadata.shared,
                "params": parameters + [{"kind": "null"}] * SCRATCH_POINTERS,
                "buffers": buffers,
                "deterministic": outcomes[0] == outcomes[1] == outcomes[2],
            }
        )


def recorded(share: int) -> tuple[list[dict[str, Any]], dict[str, np.ndarray]]:
    import torch
    from inductor_models import MODELS, SETTINGS

    recorder = Recorder()
    for model in MODELS[share::PROCESSES]:
        recorder.model = model.__name__
        torch.manual_seed(0)
        try:
            function, inputs, *settings = model()
            with torch._inductor.config.patch(SETTINGS | dict(*settings)):
                result = torch.compile(function)(*inputs)
                if getattr(result, "requires_grad", False):
                    result.backward(torch.randn_like(result))
        except Exception as problem:
            print(f"Not recorded: {model.__name__}: {str(problem)[:400]}", flush=True)
    return recorder.cases, recorder.blobs


def record(path: Path) -> None:
    import torch
    import triton

    with ProcessPoolExecutor(PROCESSES, multiprocessing.get_context("spawn")) as pool:
        shares = list(pool.map(recorded, range(PROCESSES)))
    compiler = f"PyTorch {torch.__version__}, Triton {triton.__version__}"
    cases = [case | {"compiler": compiler} for found, _ in shares for case in found]
    manifest = json.dumps({"device": torch.cuda.get_device_name(), "cases": cases})
    blobs = {key: blob for _, found in shares for key, blob in found.items()}
    np.savez_compressed(path, manifest=np.frombuffer(manifest.encode(), np.uint8), **blobs)
    print(f"{len(cases)} kernels recorded with {compiler}")


def check(path: Path) -> None:
    import emu

    wrong = 0
    for name in names(path):
        case = kernel_case(path, name)
        try:
            run = case.launch()
            differs = case.wrong_buffers()
            word = "equal" if not differs else "other" if run.caveats else "DIFFERENT"
            notes = [*run.caveats, *(f"Warning: {each.kind}." for each in run.warnings)]
        except (emu.Error, emu.workgroup.KernelError) as error:
            word, notes = "FAILED", [str(error)]
        wrong += word.isupper()
        print(f"{word:10}{name}  {' '.join(notes)}", flush=True)
    if wrong:
        sys.exit(f"{wrong} kernels are wrong.")


if __name__ == "__main__":
    {"record": record, "check": check}[sys.argv[1]](Path(sys.argv[2]))
