"""The text of a probe program. One host serves CUDA and HIP, whose runtimes differ only in their prefix."""

import shlex
from collections.abc import Sequence
from string import Template
from textwrap import indent

from golden.probe.kernel import ProbeKernel, tile_words
from golden.probe.toolchains import Toolchain

SHARED = """\
struct Tiles { const unsigned* input[7]; unsigned* d; };

// One lane's registers. They convert to whichever vector type a builtin takes, padded with zeros.
template <int n> struct Words {
  union { unsigned word[n]; double wide[(n + 1) / 2]; };
  template <class T> __device__ operator T() const {
    static_assert(sizeof(T) >= 4 * n, "the builtin takes fewer registers than the operand has");
    T value = {};
    __builtin_memcpy(&value, word, 4 * n);
    return value;
  }
};

template <class T, int n> __device__ void copy(T& to, const Words<n>& from) {
  static_assert(sizeof(T) == 4 * n, "the compiler's operand has another size");
  __builtin_memcpy(&to, from.word, 4 * n);
}

template <int n, class T> __device__ void copy(Words<n>& to, const T& from) {
  static_assert(sizeof(T) == 4 * n, "the compiler's result has another size");
  __builtin_memcpy(to.word, &from, 4 * n);
}

template <int n> __device__ Words<n> load(const unsigned* words, size_t thread) {
  Words<n> registers;
#pragma unroll
  for (int i = 0; i < n; i++) registers.word[i] = words[thread * n + i];
  return registers;
}

template <int n> __device__ void store(unsigned* words, size_t thread, const Words<n>& registers) {
#pragma unroll
  for (int i = 0; i < n; i++) words[thread * n + i] = registers.word[i];
}
"""

HOST = Template(r"""#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

struct Job {
  const char* name;
  void (*kernel)(Tiles);
  unsigned lanes;
  size_t d_words;  // of one tile, as are the inputs
  std::vector<size_t> input_words;
};

static void stop(const std::string& why) {
  fprintf(stderr, "%s\n", why.c_str());
  exit(2);
}

static void require(${api}Error_t status, const std::string& what) {
  if (status != ${api}Success) stop(what + ": " + ${api}GetErrorString(status) + ".");
}

static void save(const std::string& path, const void* bytes, size_t size) {
  std::string draft = path + ".part";
  FILE* file = fopen(draft.c_str(), "wb");
  if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) || rename(draft.c_str(), path.c_str()))
    stop(path + " cannot be written.");
}

static std::vector<unsigned> read_words(const std::string& path) {
  FILE* file = fopen(path.c_str(), "rb");
  if (!file) stop(path + " cannot be read. Run the program in the folder that holds it.");
  fseek(file, 0, SEEK_END);
  std::vector<unsigned> words(ftell(file) / 4);
  rewind(file);
  if (fread(words.data(), 4, words.size(), file) != words.size()) stop(path + " cannot be read to its end.");
  fclose(file);
  return words;
}

static void run(const Job& job) {
  std::string name = job.name;
  std::vector<unsigned> words = read_words(name + ".in");
  size_t tile_words = 0;
  for (size_t each : job.input_words) tile_words += each;
  size_t count = words.size() / tile_words;
  if (!count || words.size() % tile_words) stop(name + ".in does not hold whole tiles. Copy it again.");
  std::vector<unsigned> d(count * job.d_words);
  unsigned* memory;
  require(${api}Malloc((void**)&memory, 4 * (words.size() + d.size())), name);
  require(${api}Memcpy(memory, words.data(), 4 * words.size(), ${api}MemcpyHostToDevice), name);
  Tiles tiles = {{}, memory};
  for (size_t i = 0; i < job.input_words.size(); i++) {
    tiles.input[i] = tiles.d;
    tiles.d += count * job.input_words[i];
  }
  require(${api}Memset(tiles.d, 0xA5, 4 * d.size()), name);
  void* arguments[] = {&tiles};
  require(${api}LaunchKernel((const void*)job.kernel, dim3(count), dim3(job.lanes), arguments, 0, 0), name);
  require(${api}Memcpy(d.data(), tiles.d, 4 * d.size(), ${api}MemcpyDeviceToHost), name);
  require(${api}Free(memory), name);
  save(name + ".bin", d.data(), 4 * d.size());
}

int main() {
  const std::vector<Job> jobs = {
$jobs  };
  $properties gpu;
  int driver, runtime;
  require(${api}GetDeviceProperties(&gpu, 0), "No $vendor GPU can be used");
  require(${api}DriverGetVersion(&driver), "The driver has no version");
  require(${api}RuntimeGetVersion(&runtime), "The runtime has no version");
  std::string architecture = $architecture;
  if (!jobs.empty() && architecture != "$built_for")
    stop("This program is for $built_for, but the GPU (" + std::string(gpu.name) + ") is " + architecture + ".");
  std::string facts = "device: " + std::string(gpu.name) + "\narchitecture: " + architecture +
                      "\ndriver: " + std::to_string(driver) + "\nruntime: " + std::to_string(runtime) +
                      "\ncompiler: " + $compiler_version + "\n";
  save("device.txt", facts.data(), facts.size());
  for (const Job& job : jobs) run(job);
}
""")

UNBUILT, BUILD_LOG = "unbuilt.txt", "build.log"
SCRIPT = Template("""\
#!/bin/sh
set -e
cd "$$(dirname "$$0")"

build() {
  $build -DFIRST_KERNEL="$$1" -DLAST_KERNEL="$$2"
}

# Run the kernels from $$1 to $$2. If they do not build together, halve them until the culprits stand alone.
run() {
  if build "$$1" "$$2" >>$log 2>&1; then
    ./probe
  elif [ "$$1" = "$$2" ]; then
    echo "$$1" >>$unbuilt
    echo "Kernel $$1 does not build, and is left out. $log says why." >&2
  else
    run "$$1" $$((($$1 + $$2) / 2))
    run $$((($$1 + $$2) / 2 + 1)) "$$2"
  fi
}

rm -f $unbuilt $log
build 1 0  # no kernel at all: if this fails, every build would
./probe
run 0 $last
""")


def program(toolchain: Toolchain, architecture: str, kernels: Sequence[ProbeKernel]) -> str:
    """With no kernels, the program only describes the GPU, whichever it is."""
    jobs = "".join(_if_chosen(number, _job(kernel)) for number, kernel in enumerate(kernels))
    host = HOST.substitute(toolchain.host, jobs=jobs, vendor=toolchain.vendor, built_for=architecture)
    return "\n".join(
        [
            "// Written by wavemu probe. For each kernel, NAME.in holds each operand's tiles in turn, and the program",
            "// writes D's registers to NAME.bin. Both are 32-bit words, [tiles, lanes, registers].",
            f"#ifndef FIRST_KERNEL\n#define FIRST_KERNEL 0\n#define LAST_KERNEL {len(kernels) - 1}\n#endif",
            toolchain.preamble,
            SHARED,
            *(_if_chosen(number, _function(kernel)) for number, kernel in enumerate(kernels)),
            f"#ifndef KERNELS_ONLY\n{host}#endif\n",
        ]
    )


def script(build: Sequence[str], kernels: Sequence[ProbeKernel]) -> str:
    """A shell script that builds and runs the program."""
    return SCRIPT.substitute(build=shlex.join(build), last=len(kernels) - 1, unbuilt=UNBUILT, log=BUILD_LOG)


def _if_chosen(number: int, text: str) -> str:
    return f"#if FIRST_KERNEL <= {number} && {number} <= LAST_KERNEL\n{text}#endif\n"


def _job(kernel: ProbeKernel) -> str:
    """One line of the host's table of `Job`s."""
    name, op = kernel.name, kernel.op
    input_words = ", ".join(str(tile_words(operand)) for operand in kernel.inputs)
    return f'    {{"{name}", run_{name}, {op.lanes}, {tile_words(op.d)}, {{{input_words}}}}},\n'


def _function(kernel: ProbeKernel) -> str:
    op = kernel.op
    lines = [f"const size_t tile = TILE, lane = LANE, thread = tile * {op.lanes} + lane;"]
    for place, operand in enumerate(kernel.inputs):
        words = f"tiles.input[{place}]"
        if operand.layout:
            value = f"load<{operand.registers}>({words}, thread)"
        else:  # it stays in memory
            value = f"{words} + tile * {tile_words(operand)}"
        lines.append(f"const auto {operand.name} = {value};")
    lines += [f"Words<{op.d.registers}> d;", kernel.body, "store(tiles.d, thread, d);"]
    body = indent("\n".join(lines), "  ")
    return f'extern "C" __global__ void __launch_bounds__({op.lanes}) run_{kernel.name}(Tiles tiles) {{\n{body}\n}}\n'
