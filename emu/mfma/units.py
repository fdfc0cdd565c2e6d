"""The dot-product units of CDNA1 to CDNA4, and the evidence for each."""

from emu.arithmetic import ExactSum, Family, GroupedSum, IntegerSum, RoundedNetwork
from emu.arithmetic.families.order import in_turn, pairwise, products
from emu.evidence import NAN_BITS, NEGATIVE_ZERO, ZERO_SIGN, Evidence
from emu.formats import E8M0, F32, F64, XF32, Format

TWO_MODELS = "MMA-Sim and MATLAB-tensor-core, each checked on silicon by its authors; no recording was found"
CDNA1 = Evidence("modelled", TWO_MODELS, [NAN_BITS, NEGATIVE_ZERO])
CDNA2 = Evidence("modelled", TWO_MODELS, [NAN_BITS, ZERO_SIGN])
CDNA3_WIDE = Evidence(
    "recorded", "56 dot products recorded on an MI300X (f16, bf16 and xf32 together), and two published models"
)
CDNA3_NARROW = Evidence(
    "recorded", "34 dot products recorded on an MI300X (all 8-bit pairs together), and published models"
)
CDNA4_WIDE = Evidence(
    "recorded", "only 6 dot products recorded on an MI350X (f16 and bf16 together), and rocjitsu's model"
)
CDNA4_NARROW = Evidence(
    "recorded", "only 2 dot products recorded on an MI350X (all 8-bit pairs together), and rocjitsu's model"
)
CDNA4_MIXED = Evidence(
    "recorded", "only 11 dot products recorded on an MI350X (all of f8f6f4, 1 scaled), and rocjitsu's model"
)
FUSED = Evidence("modelled", "MMA-Sim, checked on silicon by its authors; no recording was found", [NAN_BITS])
FUSED_CDNA4 = Evidence("assumed", "taken to be as on CDNA3; no model or recording covers it", [NAN_BITS])
INTEGER = Evidence("documented", "AMD's ISA guides: exact sums that wrap; no recording was found")
SPARSE = Evidence("assumed", "the dense rule on the stored elements, as rocjitsu models it; no recording was found")


def unit(generation: int, a: Format, b: Format, k: int, *, lane_elements: int, mixed: bool, scaled: bool) -> Family:
    """`k` counts the stored products. `mixed` marks f8f6f4."""
    if not a.is_float:
        return IntegerSum(a=a, b=b, depth=k).graded(INTEGER)
    if a in (F32, F64):
        nan = a.sign_bit | a.exponent_mask | a.quiet_bit
        fused = RoundedNetwork(a=a, b=b, accumulator=a, depth=1, order="c + p0", fused=True, nan=nan)
        return fused.graded(FUSED_CDNA4 if generation == 4 else FUSED)
    if generation == 1:  # up to CDNA2, a step takes the elements of one lane
        return ExactSum(a=a, b=b, depth=lane_elements).graded(CDNA1)
    if generation == 2:
        order = in_turn(["c", pairwise(products(range(lane_elements)))])
        return RoundedNetwork(a=a, b=b, depth=lane_elements, order=order, flush=True, nan=0xFFC00000).graded(CDNA2)
    if a.bits > 8:
        depth = min(k, 4 if a == XF32 else 8)
        return GroupedSum(a=a, b=b, depth=depth).graded(CDNA3_WIDE if generation == 3 else CDNA4_WIDE)
    if generation == 3:
        return GroupedSum(a=a, b=b, depth=16, groups=2, interleaved=True, drops_c_past=25).graded(CDNA3_NARROW)
    depth = 16 if 8 in (a.bits, b.bits) else 32
    narrow = GroupedSum(
        a=a, b=b, depth=depth, groups=depth // 8, fraction_bits=13, drops_c_past=25, scales=E8M0 if scaled else None
    )
    return narrow.graded(CDNA4_MIXED if mixed else CDNA4_NARROW)
