"""A loaded kernel, and launching it."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from emu.errors import AssumedWarning, Error, flag, listing, suggestion, whole_number
from emu.faults.fault import KernelError, fault_kinds
from emu.machine.arguments import Arguments
from emu.machine.bytecode import codes
from emu.machine.bytecode.kernel import KernelParameter, LaunchShape, LoweredKernel
from emu.machine.cpp_names import plain_name
from emu.machine.launching.address_space import AddressSpace, host_view, is_array
from emu.machine.launching.job import Job
from emu.machine.launching.outcome import KernelRun, launched
from emu.machine.launching.scheduler import Progress
from emu.values import as_array

Sizes = int | Sequence[int]


class Program:
    """Get one from `machine.load`. Its module-level variables keep their values from one launch to the next."""

    def __init__(self, kernel: LoweredKernel) -> None:
        self._kernel = kernel
        self._variables = {each.name: np.frombuffer(bytearray(each.initial), np.uint8) for each in kernel.variables}

    def __repr__(self) -> str:
        return f"<Program {self.entry}({', '.join(each.type for each in self.parameters)}) on {self.target}>"

    @property
    def entry(self) -> str:
        return self._kernel.name

    @property
    def name(self) -> str:
        """As the source has it, if `entry` is a mangled C++ name."""
        return plain_name(self.entry)

    @property
    def target(self) -> str:
        return self._kernel.target

    @property
    def parameters(self) -> tuple[KernelParameter, ...]:
        return tuple(self._kernel.parameters)

    @property
    def counts_bank_conflicts(self) -> bool:
        """Whether the rules of the target's banks are known."""
        return self._kernel.bank_rule is not None

    def launch(
        self,
        grid: Sizes = 1,
        block: Sizes | None = None,
        args: Sequence[Any] = (),
        shared: int = 0,
        cluster: Sizes = 1,
        memory: Iterable[Any] | Callable[[], Iterable[Any]] = (),
        symbols: Mapping[str, Any] | None = None,
        check: bool = True,
        ignore: Iterable[str] = (),
        bank_conflicts: bool = False,
        max_steps: int | None = None,
        progress: Progress | None = None,
        names: Sequence[str] | None = None,
    ) -> KernelRun:
        """Run the kernel on the arrays in `args`, in place. Faults raise `KernelError`. See docs/running/machine.md.

        `names` is what reports call the arguments, in the place of args[0] and so on.
        """
        kernel = self._kernel
        shape = _launch_shape(kernel, grid, block, cluster, shared)
        arguments = Arguments(kernel, args, names)
        options: dict[str, Any] = {
            "check": flag("check", check),
            "ignore": fault_kinds(ignore),
            "bank_conflicts": flag("bank_conflicts", bank_conflicts),
            "max_steps": None if max_steps is None else whole_number("max_steps", max_steps, 1, 1 << 60),
        }
        if progress is not None and not callable(progress):
            raise Error(f"progress is {progress!r}, but must be a function of (workgroups done, workgroups in all).")
        if options["bank_conflicts"] and not self.counts_bank_conflicts:
            raise Error(f"wavemu has no published rules for the banks of {self.target}, so it cannot count conflicts.")
        symbols = self._by_own_names({} if symbols is None else symbols)
        self._set_symbols(symbols)

        def job_with(others: Iterable[Any]) -> Job:
            return Job(kernel=kernel, shape=shape, memory=self._address_space(arguments, shape, others), **options)

        if callable(memory):  # the other arrays may be many, so they are asked for only if one may be needed
            run = _launched_unless_it_strays(job_with(()), progress) or launched(job_with(memory()), progress)
        else:
            run = launched(job_with(memory), progress)
        self._return_symbols(symbols)
        if progress:
            progress(math.prod(shape.grid), math.prod(shape.grid))
        if run.evidence == "assumed":
            warnings.warn(f"{self.entry} on {self.target} rests on a guess: {run.evidence.source}", AssumedWarning, 2)
        return run

    def _address_space(self, arguments: Arguments, shape: LaunchShape, others: Iterable[Any]) -> AddressSpace:
        if is_array(others) or not isinstance(others, Iterable):
            raise Error(
                f"memory is a {type(others).__name__}, but must be a list of arrays. For one, write memory=[x]."
            )
        space = AddressSpace(arguments.views, [host_view(f"memory[{at}]", each) for at, each in enumerate(others)])
        constants = dict(self._kernel.hidden_arguments(shape))
        for variable in self._kernel.variables:
            if variable.region is None:
                constants[variable.offset] = self._variables[variable.name].tobytes()
            else:
                space.add(variable.name, self._variables[variable.name], variable.region, is_writable=True)
        constant_memory = arguments.constant_memory(space, constants)
        space.add("constant memory", constant_memory, codes.CONSTANT_REGION, is_writable=False)
        return space

    def _by_own_names(self, symbols: Mapping[str, Any]) -> dict[str, Any]:
        """A C++ variable may go by its plain name, if no other has that."""
        if not isinstance(symbols, Mapping):
            raise Error(f"symbols is a {type(symbols).__name__}, but must map the names of variables to arrays.")
        found = {}
        for name, given in symbols.items():
            plain = str(name).rpartition("::")[2]
            fitting = [name] if name in self._variables else [x for x in self._variables if plain_name(x) == plain]
            if not fitting:
                known = map(plain_name, self._variables)
                raise Error(f"The module has no variable {name!r}.{suggestion(name, known)}")
            if fitting[1:]:
                raise Error(f"The module has several variables called {plain}. Name one of {listing(fitting)}.")
            found[fitting[0]] = given
        return found

    def _set_symbols(self, symbols: Mapping[str, Any]) -> None:
        for name, given in symbols.items():
            if not is_array(given) and not isinstance(given, bytes | bytearray | np.generic):
                raise Error(f"symbols[{name!r}] is a {type(given).__name__}, but must be an array or bytes.")
            data = given if isinstance(given, bytes | bytearray) else as_array(given, name).tobytes()
            if len(data) > len(self._variables[name]):
                raise Error(
                    f"symbols[{name!r}] has {len(data)} bytes, but the variable has {len(self._variables[name])}."
                )
            self._variables[name][: len(data)] = np.frombuffer(data, np.uint8)

    def _return_symbols(self, symbols: Mapping[str, Any]) -> None:
        for name, given in symbols.items():
            if is_array(given) and (array := as_array(given, name)).flags.writeable:
                array[...] = self._variables[name][: array.nbytes].view(array.dtype).reshape(array.shape)


def _launched_unless_it_strays(job: Job, progress: Progress | None) -> KernelRun | None:
    """None, with the arrays as they were, if it goes out of bounds."""
    try:
        return launched(job, progress)
    except KernelError as error:
        if "out-of-bounds" not in error.kinds:
            raise
        job.memory.restore()
        return None


def _three_sizes(what: str, given: Any, limits: Sequence[int], target: str) -> tuple[int, int, int]:
    sizes = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not 1 <= len(sizes) <= 3:
        raise Error(f"{what} is {given!r}, but must be one to three sizes (x, y, z).")
    x, y, z = (
        whole_number(f"On {target}, the {axis} of {what}", size, 1, limit)
        for axis, size, limit in zip("xyz", [*sizes, 1, 1], limits, strict=False)
    )
    return x, y, z


def _launch_shape(kernel: LoweredKernel, grid: Any, block: Any, cluster: Any, shared: Any) -> LaunchShape:
    """Refuse what the GPU would."""
    name, limits, target = plain_name(kernel.name), kernel.limits, kernel.target
    if block is None and kernel.required_block is None:
        raise Error(f"{name} does not fix the size of its block, so give one: the threads in a workgroup.")
    grid = _three_sizes("grid", grid, limits.grid, target)
    block = _three_sizes("block", kernel.required_block if block is None else block, limits.block, target)
    cluster = _three_sizes("cluster", cluster, [limits.cluster] * 3, target)
    if math.prod(block) > limits.threads:
        raise Error(f"block has {math.prod(block)} threads, but {name} on {target} allows {limits.threads}.")
    if kernel.required_block not in (None, block):
        raise Error(f"block is {block}, but {name} was compiled for {kernel.required_block}.")
    if kernel.required_cluster and cluster not in ((1, 1, 1), kernel.required_cluster):
        raise Error(f"cluster is {cluster}, but {name} was compiled for {kernel.required_cluster}.")
    cluster = kernel.required_cluster or cluster
    if math.prod(cluster) > limits.cluster:
        raise Error(f"cluster has {math.prod(cluster)} workgroups, but {target} allows {limits.cluster}.")
    if any(groups % size for groups, size in zip(grid, cluster, strict=True)):
        raise Error(f"grid is {grid}, but counts workgroups, and so must be a multiple of the cluster, {cluster}.")
    shared = whole_number("shared", shared, 0)
    if kernel.static_shared + shared > limits.shared:
        raise Error(
            f"The launch needs {kernel.static_shared + shared:,} bytes of shared memory ({kernel.static_shared:,} "
            f"static and {shared:,} dynamic), but a workgroup on {target} can have {limits.shared:,}."
        )
    return LaunchShape(grid, block, cluster, shared)
