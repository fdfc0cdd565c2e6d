// d = c + a0*b0 + a1*b1 + a2*b2 + a3*b3, with f16 factors and an f32 accumulator, one clock after its inputs.
// The sum is exact, and is rounded once, to nearest even. fma4.toml says the same to wavemu.
// BUG plants one mistake that no parameter of a family describes; 0 plants none.
module fma4 #(
    parameter integer BUG = 0
) (
    input  wire        clk,
    input  wire [63:0] a,  // element 0 in the low bits
    input  wire [63:0] b,
    input  wire [31:0] c,
    output reg  [31:0] d
);
  localparam C_STICKY_LOST = BUG == 1;  // of c's bits far below the products' sum, nothing is kept
  localparam CARRY_MISSES_EXPONENT = BUG == 2;  // when rounding up carries out of the fraction
  localparam STUCK_MULTIPLIER_BIT = BUG == 3;  // bit 3 of multiplier 2 is always 0
  localparam HIDDEN_BIT_ALWAYS_SET = BUG == 4;  // in a subnormal c

  // Sums are in fixed point, in units of f32's least subnormal, 2**-149.
  localparam integer WIDTH = 280;
  localparam integer GUARD = 25;  // bits below the leading one that bug 1 keeps

  function automatic integer leading_one(input [WIDTH-1:0] x);
    integer step;
    leading_one = 0;
    for (step = 256; step > 0; step = step / 2) if (x >> (leading_one + step) != 0) leading_one = leading_one + step;
  endfunction

  function automatic integer at_least_one(input [7:0] field);
    at_least_one = field == 0 ? 1 : {24'b0, field};
  endfunction

  reg [15:0] x, y;
  reg [21:0] product;
  reg [WIDTH-1:0] term, sum, magnitude, rest, half;
  reg [30:0] finite;
  reg negative, all_negative, invalid, plus_inf, minus_inf, hidden, round_up;
  integer k, cut;

  always @* begin
    sum = 0;
    all_negative = c[31];
    invalid = c[30:0] > 31'h7f800000;
    plus_inf = c == 32'h7f800000;
    minus_inf = c == 32'hff800000;
    for (k = 0; k < 4; k = k + 1) begin
      x = a[16*k+:16];
      y = b[16*k+:16];
      negative = x[15] ^ y[15];
      all_negative = all_negative && negative;
      product = {11'b0, x[14:10] != 0, x[9:0]} * {11'b0, y[14:10] != 0, y[9:0]};
      if (&x[14:10] || &y[14:10]) begin
        invalid = invalid || x[14:0] > 15'h7c00 || y[14:0] > 15'h7c00 || product == 0;
        plus_inf = plus_inf || !negative;
        minus_inf = minus_inf || negative;
      end
      if (STUCK_MULTIPLIER_BIT && k == 2) product[3] = 0;
      term = WIDTH'(product) << (at_least_one({3'b0, x[14:10]}) + at_least_one({3'b0, y[14:10]}) + 99);
      sum  = negative ? sum - term : sum + term;
    end

    hidden = c[30:23] != 0 || (HIDDEN_BIT_ALWAYS_SET && c[22:0] != 0);
    term = WIDTH'({hidden, c[22:0]}) << (at_least_one(c[30:23]) - 1);
    cut = leading_one(sum[WIDTH-1] ? -sum : sum) - GUARD;
    if (C_STICKY_LOST && cut > 0) term = term >> cut << cut;
    sum = c[31] ? sum - term : sum + term;

    // Keep 24 bits, or all of a subnormal. The leading one then carries into the exponent field.
    magnitude = sum[WIDTH-1] ? -sum : sum;
    cut = leading_one(magnitude) - 23;
    if (cut < 0) cut = 0;
    rest = magnitude - (magnitude >> cut << cut);
    half = WIDTH'(1) << cut >> 1;
    round_up = rest > half || (rest == half && rest != 0 && magnitude[cut]);
    finite = {cut[7:0], 23'b0} + 31'(magnitude >> cut);
    if (CARRY_MISSES_EXPONENT) finite[22:0] = finite[22:0] + {22'b0, round_up};
    else finite = finite + {30'b0, round_up};
  end

  always @(posedge clk)
    if (invalid || (plus_inf && minus_inf)) d <= 32'h7fc00000;
    else if (plus_inf || minus_inf) d <= {minus_inf, 31'h7f800000};
    else d <= sum == 0 ? {all_negative, 31'b0} : {sum[WIDTH-1], finite};
endmodule
