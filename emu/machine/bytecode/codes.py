"""The bytecode: its steps, their fields and the layout of the address space.

A wave has a file of registers [register, lane], each of 64 bits. A step acts on the active lanes whose guard is not
zero, and is skipped if there are none. In the comments below, "a, b <- c, d" lists the registers that it writes and
reads.
"""

import numpy as np

from emu.compiled.compiler import inlined
from emu.compiled.pointers import record


@record
class BytecodeStep:
    op: int
    guard: int  # a register, as a byte offset in the file; 0 for none
    writes: int  # the address of int32 byte offsets
    write_count: int
    reads: int
    read_count: int
    space: int
    size: int  # bytes in an element
    align: int  # what addresses must be a multiple of
    flags: int
    immediate: int
    table: int  # an address
    body: int  # the address of lanewise steps
    body_count: int
    site: int  # which line of the text it came from


STEP_BYTES = np.dtype(BytecodeStep).itemsize

# Arithmetic, and values that cross lanes.
LANEWISE = 0  # runs its body, in the rounding mode `immediate`
BALLOT = 1  # mask <- condition
PERMUTE = 2  # result <- value, the lane to take it from
FOR_EACH_LANE = 3  # its value, its number <- value. The body runs once for each active lane, in rising order

# Control.
NOTHING = 4
JUMP = 5  # to the step `immediate`
JUMP_TO = 6  # <- the step
EXIT = 7
CONVERGE = 8  # <- a mask of lanes, which are waited for. With ANYWHERE, they may be at other CONVERGE steps
HOST = 9  # <- any. Calls the kernel's host function `immediate`

# Memory. Addresses are in `space`, and `immediate` is added to them.
LOAD = 10  # elements <- address. With no elements, each active lane's `size` bytes go in turn to the slot UNARRANGED
STORE = 11  # <- address, elements
ATOMIC = 12  # old <- address, new. The body computes new from old, for one lane after another
FENCE = 13  # releases what this wave has seen, to the scope `immediate`
PROXY_FENCE = 14  # lets steps with BY_PROXY see ordinary writes

# Asynchronous work. It is done at once, and only the checker holds it to be pending.
COPY = 15  # <- shared address, global address, bytes to read. Zeros fill the rest of `size`. Joins the queue COPIES
BULK_COPY = 16  # <- shared address, other address, bytes, phase barrier, mask of workgroups. See `copies`
BOX_COPY = 17  # <- shared address, the map's address, 0, phase barrier, mask of workgroups, coordinates
COMMIT = 18  # closes a group in the queue `immediate`
AWAIT = 19  # waits until at most `size` groups of the queue `immediate` are pending
TRACK = 20  # for the checker: `table` lists `size` uses of registers that may be pending. The assembler writes these

# Barriers count waves. Phase barriers live in shared memory, and count arrivals and bytes.
ARRIVE = 21  # <- barrier, threads expected or 0 for all, vote
WAIT = 22  # votes for, voters <- barrier
PHASE_INIT = 23  # <- address, arrivals
PHASE_ARRIVE = 24  # the phase's number <- address, arrivals, bytes expected (negative: delivered)
PHASE_TEST = 25  # whether the phase of this parity has ended <- address, parity

# The staging area has SLOTS slots, and `immediate` is a place in it. Nothing may wait while a slot is in use.
STAGE = 26  # <- words of `size` bytes, laid out [register, lane], or with BY_LANE [lane, register]
UNSTAGE = 27  # words <-
GATHER = 28  # <- start, two strides, which table, swizzle mask and base. `align` bytes of `size` pieces. See `staging`
REARRANGE = 29  # from the slot UNARRANGED to REARRANGED, by the TransferPlan `table`
MULTIPLY = 30  # runs the entry `immediate` with the plan `table`. The slots are its operands, in order
PRODUCT = 31  # only before assembly, when `products` turns it into the steps above

# Tensor memory. `table` has the int32 offsets of `size` runs of `align` bytes, which follow each other in a slot.
RESERVE = 32  # the first column <- columns. It waits until they are free
RELEASE = 33  # <- the first column, columns. With DROPS_OUT it only says that no more will be reserved
FETCH = 34  # <- byte offset, up to 3 bytes by which the runs start before the slot. Joins the queue TENSOR_MOVES
DEPOSIT = 35  # <- the same, in the other direction

SLOTS, SLOT_BYTES = 9, 1 << 16
SLOT_PITCH = SLOT_BYTES + 448  # so that the slots do not all begin in the same sets of the cache
A, B, C, D, INDEX, A_SCALE, B_SCALE, UNARRANGED, REARRANGED = range(0, SLOTS * SLOT_PITCH, SLOT_PITCH)
PIECE = 16  # bytes that swizzles and bulk copies move together

# Flags.
ANYWHERE = 1
VOLATILE = 2  # a load or store that may race, as atomics may
UNCHECKED = 4  # only its bounds are checked
BY_PROXY = 8
BY_LANE = 16
FROM_SHARED = 32  # of a bulk or box copy
DROPS_OUT = 64  # later phases expect as many arrivals fewer
AFTER_QUEUE = 128  # the arrival stands for the end of the wave's earlier work in the queue `size`
IN_BACKGROUND = 256  # the queue PRODUCTS does it
WHOLE_WAVE = 512  # of a CONVERGE: every lane should take part
UNSEEN = 1024  # of an ATOMIC: nothing reads its result, so it tells the wave nothing. The assembler sets this
LISTED_ROWS = 2048  # of a box copy whose map has a box of one row: each coordinate after the first names a row

# Spaces. All but the first two take 32-bit offsets. CLUSTER has the workgroup's rank in the bits from RANK_SHIFT.
GENERIC, GLOBAL, SHARED, CLUSTER, LOCAL, CONSTANT = range(6)
RANK_SHIFT = 24
# Tensor memory is reserved in units of so many columns. A column has a 32-bit word for each of its lanes.
TENSOR_LANES, TENSOR_COLUMNS, TENSOR_UNIT = 128, 512, 32
COLUMN_BYTES = 4 * TENSOR_LANES
TENSOR_BYTES = COLUMN_BYTES * TENSOR_COLUMNS
# Queues. Each counts from the wave's own number in a vector clock.
COPIES, BULK_STORES, PRODUCTS, TENSOR_MOVES = 1, 2, 3, 4
# Scopes.
GROUP, DEVICE = 0, 1
# Barriers 0 to 15 belong to a workgroup.
CLUSTER_BARRIER = 16
ROUNDINGS = ("nearest_even", "down", "up", "toward_zero")
# A TRACK step's entries are int32 (use, register, other register, site).
USE, OVERWRITE, RENAME, MERGE, BEGIN_WRITE, BEGIN_READ = range(6)

# Registers that the machine fills.
ZERO, LANE, WAVE, RANK, DYNAMIC_SHARED = range(5)
GROUP_INDEX, THREAD_INDEX, BLOCK_SIZE, GRID_SIZE, CLUSTER_SIZE = range(5, 20, 3)  # each is x, then y and z
FIRST_FREE = 20

# Addresses below 2**47 are the host's own, and are honoured only inside an array that the kernel was given. Above that,
# every region has 2**36 bytes to itself, so that no overrun reaches the next, and all addresses fit 48 bits.
REGION_SHIFT, FIRST_REGION, MOST_REGIONS = 36, 2048, 2048
MARGIN = 1 << 34  # before a region's first byte
SHARED_REGION, LOCAL_REGION, TENSOR_REGION, CONSTANT_REGION, FIRST_VARIABLE = range(5)
FIRST_ARRAY = 512  # the regions before it are for a module's own variables


def start_of(region: int) -> int:
    return ((FIRST_REGION + region) << REGION_SHIFT) + MARGIN


@inlined
def region_of(address: int) -> int:
    """Negative for a host address."""
    return (address >> REGION_SHIFT) - FIRST_REGION


@inlined
def is_global(address: int) -> bool:
    return (region_of(address) < 0) | (region_of(address) >= CONSTANT_REGION)


SHARED_WINDOW, LOCAL_WINDOW, CONSTANT_WINDOW = map(start_of, (SHARED_REGION, LOCAL_REGION, CONSTANT_REGION))
TENSOR_WINDOW = start_of(TENSOR_REGION)  # like the shared window, it has the workgroup's rank from RANK_SHIFT

# A box map is 128 bytes, and these are the offsets of its fields. Dimensions go innermost first.
MAP_BYTES, MOST_DIMENSIONS = 128, 5
LONGEST_SIDE, LONGEST_STEP = 256, 8  # of its box
MAP_ADDRESS, MAP_STRIDES = 0, 8  # 64 bits each; the strides are in bytes, from the second dimension on
MAP_SIZES, MAP_BOX, MAP_STEPS = 40, 60, 80  # 32 bits for each dimension, as are the rest
MAP_LAST_DIMENSION = 100
MAP_ELEMENT_BITS = 104
MAP_ELEMENT_TYPE = 108  # means nothing to the machine, which hands it to the body of a reduction
MAP_SWIZZLE_MASK = 112
MAP_FILL = 116  # the 16 bits that are repeated where a load is out of bounds
MAP_DROPPED_BITS = 120  # a load rounds each f32 to so many bits fewer
MAP_GAP = 124  # bytes that a load skips at the end of each piece of shared memory
