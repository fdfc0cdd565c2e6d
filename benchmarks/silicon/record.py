"""Run the study's GEMMs on a GPU and save their outputs: python benchmarks/silicon/record.py gemms.npz"""

import json
import multiprocessing
import re
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import kernels
import numpy as np
import torch
import triton
import triton.language as tl
from studies import FAULTY, LIBRARY, TRITON, Study, save

import emu
from emu.values import as_array

DEVICE = "cuda"
Tensors = dict[str, torch.Tensor]


def torch_dtype(format: str) -> torch.dtype:
    return getattr(torch, emu.get_format(format).dtype.name)


def on_device(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array.view(f"i{array.itemsize}")).to(DEVICE).view(getattr(torch, array.dtype.name))


def run_triton(study: Study, given: Tensors) -> tuple[torch.Tensor, list[str]]:
    options, sizes = study.options, (study.m, study.n, study.k)
    block = [int(size) for size in options["block"].split("x")]
    tiles = triton.cdiv(study.m, block[0]), triton.cdiv(study.n, block[1])
    d = torch.zeros(study.m, study.n, dtype=torch_dtype(study.output), device=DEVICE)
    if study.kernel == "faulty":
        programs = study.m // block[0] if options["fault"] == "last_tiles_not_launched" else tiles[0]
        built = kernels.faulty_gemm[(programs,)](given["a"], given["b"], d, *sizes, *block, options["fault"])
    else:
        split, total = options.get("split", 1), "int32" if study.inputs == "s8" else "float32"
        parts = d if split == 1 else torch.zeros(split, *d.shape, dtype=getattr(torch, total), device=DEVICE)
        lengths = {"scale_a": study.m, "scale_b": study.n, "bias": study.n}
        vectors = [given[name].expand(size).contiguous() if name in given else None for name, size in lengths.items()]
        settings = getattr(tl, total), split, options.get("interleaved", False), options.get("imprecise")
        built = kernels.gemm[(*tiles, split)](
            given["a"], given["b"], parts, *vectors, *sizes, *block, *settings, num_warps=options["warps"]
        )
        if split > 1:
            kernels.add_parts[(triton.cdiv(d.numel(), 256),)](parts, d, d.numel(), split, 256)
    return d, sorted(set(re.findall(r"\b(?:wgmma\.mma_async|mma\.sync)\S+", built.asm["ptx"])))


def call_library(study: Study, given: Tensors) -> torch.Tensor:
    a, b, output = given["a"], given["b"], torch_dtype(study.output)
    if study.kernel == "mm":
        torch.backends.cuda.matmul.allow_tf32 = True
        return torch.mm(a, b) if output == a.dtype else torch.mm(a, b, out_dtype=output)
    scale_a, scale_b = given["scale_a"].reshape(-1, 1), given["scale_b"].reshape(1, -1)
    return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=output, use_fast_accum=study.options.get("fast", False))


def run_library(study: Study, given: Tensors) -> tuple[torch.Tensor, list[str]]:
    if study.kernel == "scaled_mm" or study.options.get("b_transposed"):
        given["b"] = given["b"].t().contiguous().t()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
        d = call_library(study, given)
        torch.cuda.synchronize()
    with tempfile.NamedTemporaryFile(suffix=".json") as trace:
        profile.export_chrome_trace(trace.name)
        events = json.loads(Path(trace.name).read_text())["traceEvents"]
    return d, [f"{event['name'][:200]} {event['args']['grid']}" for event in events if event.get("cat") == "kernel"]


def run(study: Study) -> tuple[Study, np.ndarray, list[str]]:
    given = {name: on_device(array) for name, array in study.operands().items()}
    d, ran = (run_triton if study.kernel in ("triton", "faulty") else run_library)(study, given)
    return study, as_array(d), ran


def main(path: Path) -> None:
    studies = [*TRITON, *FAULTY, *LIBRARY]
    with ProcessPoolExecutor(10, multiprocessing.get_context("spawn")) as pool:  # compiling takes most of the time
        futures = [pool.submit(run, study) for study in studies]
    failed = {
        study.name: error for study, future in zip(studies, futures, strict=True) if (error := future.exception())
    }
    versions = {
        "target": "sm_{}{}".format(*torch.cuda.get_device_capability()),
        "device": torch.cuda.get_device_name(),
        "cuda": torch.version.cuda,
        "torch": torch.__version__,
        "triton": triton.__version__,
    }
    save(path, versions, [future.result() for future in futures if not future.exception()])
    print(f"{len(studies) - len(failed)} of {len(studies)} GEMMs recorded with {versions}")
    if failed:
        sys.exit("\n".join(f"{name}: {error}" for name, error in failed.items()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
