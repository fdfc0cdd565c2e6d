"""The registers that the hardware fills, such as %tid.x."""

from typing import Any

from emu.machine.bytecode import codes
from emu.machine.bytecode.kernel import WaveView

AXES = ("x", "y", "z")
BY_AXIS = {
    "%tid": codes.THREAD_INDEX,
    "%ntid": codes.BLOCK_SIZE,
    "%ctaid": codes.GROUP_INDEX,
    "%nctaid": codes.GRID_SIZE,
    "%cluster_nctaid": codes.CLUSTER_SIZE,
}
BY_CLUSTER_SIZE = {  # an operation on one of the above and the cluster's size
    "%clusterid": ("divide.unsigned", codes.GROUP_INDEX),
    "%nclusterid": ("divide.unsigned", codes.GRID_SIZE),
    "%cluster_ctaid": ("remainder.unsigned", codes.GROUP_INDEX),
}
PLAIN = {"%laneid": codes.LANE, "%cluster_ctarank": codes.RANK, "%dynamic_smem_size": codes.DYNAMIC_SHARED}
LANE_MASKS = {"eq": int.__eq__, "le": int.__le__, "lt": int.__lt__, "ge": int.__ge__, "gt": int.__gt__}
CLOCKS = {"%clock": (0, 32), "%clock64": (0, 64), "%clock_hi": (32, 32)} | {  # first bit, and bits
    "%globaltimer": (0, 64),
    "%globaltimer_lo": (0, 32),
    "%globaltimer_hi": (32, 32),
}
MULTIPROCESSORS, WARPS_IN_A_MULTIPROCESSOR = 132, 64
# The driver gives a cooperative launch some zeroed memory for its barrier, and puts its address in two registers.
WORKSPACE_REGION, WORKSPACE_BYTES = codes.FIRST_VARIABLE, 32
WORKSPACE_HALVES = {"%envreg1": 32, "%envreg2": 0}


def special_register(context: Any, name: str) -> int | None:
    """`context` is a PtxContext."""
    code = context.code
    whole, _, axis = name.partition(".")
    if whole in BY_AXIS and axis in AXES:
        return BY_AXIS[whole] + AXES.index(axis)
    if whole in BY_CLUSTER_SIZE and axis in AXES:
        operation, first = BY_CLUSTER_SIZE[whole]
        return int(code.compute(operation, first + AXES.index(axis), codes.CLUSTER_SIZE + AXES.index(axis)))
    if name in PLAIN:
        return PLAIN[name]
    if comparison := LANE_MASKS.get(name.removeprefix("%lanemask_")):
        lanes = range(code.lanes)
        return int(code.per_lane([sum(comparison(bit, lane) << bit for bit in lanes) for lane in lanes]))
    if name in ("%cluster_nctarank", "%is_explicit_cluster"):
        area = code.compute("multiply", codes.CLUSTER_SIZE, codes.CLUSTER_SIZE + 1)
        count = int(code.compute("multiply", area, codes.CLUSTER_SIZE + 2))
        return count if name == "%cluster_nctarank" else int(code.compute("unequal", count, code.constant(1)))
    if name in WORKSPACE_HALVES:
        return int(code.constant(codes.start_of(WORKSPACE_REGION) >> WORKSPACE_HALVES[name] & 0xFFFFFFFF))
    return _made_up(context, name)


def _made_up(context: Any, name: str) -> int | None:
    """Those that depend on where and when a GPU runs the code."""
    code = context.code
    if name in CLOCKS:
        time = code.temporary()
        code.call_host(_tell_time, writes=(time,))
        value = context.field(time, *CLOCKS[name])
    elif name == "%smid":
        value = code.compute("remainder.unsigned", codes.GROUP_INDEX, code.constant(MULTIPROCESSORS))
    else:
        plausible = {
            "%warpid": codes.WAVE,
            "%nwarpid": code.constant(WARPS_IN_A_MULTIPROCESSOR),
            "%nsmid": code.constant(MULTIPROCESSORS),
            "%gridid": code.constant(1),
            "%total_smem_size": context.sum(codes.DYNAMIC_SHARED, context.placement.static_shared),
        }
        if name not in plausible:
            return None
        value = code.compute("move", plausible[name])
    code.remark(f"The kernel reads {name}, which depends on the GPU that runs it. wavemu makes a value up.")
    return int(value)


def _tell_time(wave: WaveView) -> None:
    for lane in wave.lanes:
        wave.set_result(lane, wave.steps)
