"""The records that the interpreter works on, and what it may ask of Python."""

import numpy as np

from emu.compiled.compiler import call, inlined, subroutine
from emu.compiled.pointers import Record, accessor, int64s, record
from emu.machine.bytecode import codes


@record
class MachineState:
    """Runs one cluster of workgroups at a time. Fields that are not plainly numbers are addresses."""

    own_address: int
    code: int
    code_length: int
    start: int
    lanewise: int  # routines
    perform: int
    access: int
    transition: int
    host: int
    stop: int  # a word that Python sets, to end the launch
    steps: int  # run so far
    step_limit: int
    executed: int  # a byte for each step

    lanes: int
    threads: int  # in a workgroup
    waves_per_group: int
    groups: int  # in a cluster
    waves: int
    wave_count: int
    live_waves: int
    live_in_group: int  # a word for each workgroup
    variables: int  # the byte offset in a register file from which it is cleared
    file_bytes: int
    cluster: int  # the number of the one that is running
    next_cluster: int
    end_cluster: int
    clusters_ended: int

    regions: int
    region_count: int  # that have addresses of their own
    by_host: int  # all of them, as numbers, in the order of their host addresses
    host_count: int
    shared: int  # a Region for each workgroup
    local: int  # a Region, with a frame for each thread
    frame_bytes: int
    tensor: int  # a Region for each workgroup
    reserved: int  # a word for each workgroup, with a bit for each unit of its tensor memory, and RESERVES_NO_MORE
    fill: int  # the byte that shared and local memory start as
    addresses: int  # of the places that `access` is to reach
    owners: int  # the lane of each
    buffer: int  # what is loaded or is to be stored
    staging: int
    scratch: int
    bank_log: int  # or 0
    bank_log_count: int

    barriers: int  # BARRIERS for each workgroup
    phases: int
    phase_count: int
    phase_limit: int
    idle: int  # polls that saw nothing new
    polled_global: int
    changes: int  # to global memory

    wave: int  # the wave and the step under way
    step: int
    agent: int  # who makes the access, and when
    time: int
    is_in_pipeline: int  # see `clocks.join_pipeline`
    access_kind: int  # of the one that is being judged
    counts: int  # of findings, [site, kind]
    last_finding: int

    checker: int  # a CheckerState, or 0
    clock_length: int
    wave_agents: int  # those of the phase barriers follow
    fenced: int  # a clock of what proxy fences have covered


@record
class WaveRecord:
    registers: int
    places: int  # an int32 for each lane: the step that it is at
    alive: int
    number: int  # in the cluster
    rank: int
    exit_site: int
    met: int  # lanes that wait for each other anywhere
    arriving: int  # lanes that have come to a barrier, while others have yet to
    arriving_at: int
    tickets: int  # for each barrier, the generation that it arrived in
    polls: int  # the address that each of POLLS steps last polled
    tries: int  # polls since it last stored
    has_loaded: int  # from an array that is also written
    clock: int
    queues: int  # a QueueState for each, from 1
    pending: int  # a PendingRegister for each register


@record
class Region:
    """One array, or the shared memory of one workgroup."""

    start: int  # its address to the kernel
    host: int
    size: int
    is_writable: int
    is_watched: int  # Python has kept its contents, and has given it cells and marks if they are wanted
    was_read: int
    starts_blank: int  # reading it before it is written is a finding
    cells: int  # int32: the last AccessNode, or 0. There is room for one for each byte
    grain: int  # log2 of the bytes that a cell stands for
    marks: int  # a byte for each byte, of WAS_READ and WAS_WRITTEN


@record
class BarrierState:
    arrived: int  # waves
    expected: int  # or 0 for all that live
    generation: int
    votes: int
    voters: int
    final_votes: int
    final_voters: int
    site: int
    gathered: int  # clocks
    published: int


@record
class PhaseState:
    address: int
    expected: int
    pending: int
    bytes: int
    number: int
    agent: int  # stands for the copies that end on it
    time: int
    gathered: int
    published: int


@record
class QueueState:
    time: int  # of what joins it now
    commits: int
    last_time: int  # of the last store that joined it, and its site
    last_site: int
    history: int  # the time of each of the last HISTORY groups


@record
class PendingRegister:
    written_until: int  # a time in the queue PRODUCTS
    written_at: int  # a site
    read_until: int
    read_at: int


@record
class CheckerState:
    """Shared by the machines of one thread."""

    now: int
    serial: int  # of the present access
    nodes: int
    free: int  # int32 numbers of unused nodes
    free_count: int
    released: int  # clocks [cluster % RELEASES, scope]


@record
class AccessNode:
    """One access, and through `parent` the earlier ones to the same bytes that still matter. See `shadow`."""

    kind: int
    cluster: int
    wave: int
    agent: int
    time: int
    site: int
    parent: int
    depth: int
    writer: int  # the last ordinary write, where the chain ends; 0 if there is none
    atomic_time: int  # of the last atomic write since, or 0
    serial: int  # of the access that made it
    memo_key: int  # names an access and its kind,
    memo: int  # and this is the node that that one puts in this one's place


machine_at, wave_at, region_at = accessor(MachineState), accessor(WaveRecord), accessor(Region)
barrier_at, phase_at, queue_at = accessor(BarrierState), accessor(PhaseState), accessor(QueueState)
pending_at, checker_at, node_at = accessor(PendingRegister), accessor(CheckerState), accessor(AccessNode)
step_at = accessor(codes.BytecodeStep)

WAVE_BYTES, REGION_BYTES = np.dtype(WaveRecord).itemsize, np.dtype(Region).itemsize
BARRIERS = codes.CLUSTER_BARRIER + 1
AGENTS_PER_WAVE = 5  # itself and its queues
HORIZON = 0  # the entry of a clock that holds the latest release acquired; the waves' entries follow
HISTORY = 64
POLLS = 16
RELEASES = 1024
BUFFER_BYTES = 1 << 18  # more than any shared memory, so that it holds any copy
MOST_PLACES = BUFFER_BYTES // codes.PIECE
BANK_LOG_ROWS, BANK_LOG_HEAD = 4096, 2  # a row is the site and the size, and then an offset for each lane
COARSEST_GRAIN = 4
RESERVES_NO_MORE = 1 << codes.TENSOR_COLUMNS // codes.TENSOR_UNIT
WAS_READ, WAS_WRITTEN = 1, 2

# Kinds of access. Those from WRITE on store.
READ, ATOMIC_READ, UPDATE, PEEK, WRITE, ATOMIC_WRITE, POKE = range(7)  # PEEK and POKE are not shown to the checker
REWRITE, CO_WRITE = 7, 8  # kinds of node only: stores that change nothing

# Why `run` returns.
FINISHED, POLLING, DEADLOCKED, STOPPED, OUT_OF_STEPS = range(5)
# What Python is asked for.
REPORT, WATCH, COLLECT, CALL, FLUSH_BANK_LOG = range(5)
# What is reported.
(
    OUT_OF_BOUNDS,
    READ_ONLY,
    MISALIGNED,
    RACE,
    PENDING,
    UNINITIALIZED,
    BLANK_READ,
    STALE_LOAD,
    NO_PROXY_FENCE,
    CONTENDED,
    EARLY_EXIT,
    PENDING_RESULT,
    PENDING_SOURCE,
    UNDEFINED_PRODUCT,
    BAD_JUMP,
    BAD_BARRIER,
    BAD_COPY,
    BAD_MAP,
    BAD_ORIGIN,
    BAD_RESERVATION,
    BAD_RELEASE,
    NOT_RESERVED,
    NOT_RELEASED,
    PENDING_FETCH,
    TOO_MANY_PHASES,
    PARTIAL_WAVE,
    OWNER_ENDED,
    STORE_LEFT_PENDING,
    TRAPPED,  # this one and the next come from Python
    HALTED,
    FINDINGS,
) = range(31)


@inlined
def cell_count(region: Record) -> int:
    return (region.size + (1 << region.grain) - 1) >> region.grain


@inlined
def is_stopped(m: Record) -> bool:
    return int64s(m.stop)[0] != 0


@subroutine
def report(m: Record, kind: int, site: int, address: int, lanes: int, other: int) -> None:
    """Count a finding once for each step run, and tell Python of the first at each site.

    What `address` and `other` mean depends on the kind. `launching.reports` has a table of each sort.
    """
    key = m.steps * FINDINGS + kind
    if key != m.last_finding:
        m.last_finding = key
        int64s(m.counts)[site * FINDINGS + kind] += 1
        if int64s(m.counts)[site * FINDINGS + kind] == 1:
            call(m.host, (REPORT, kind, site, address, lanes, other))
