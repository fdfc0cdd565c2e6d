// d = c + a0*b0 + a1*b1 + a2*b2 + a3*b3, with f16 factors and an f32 accumulator, one clock after its inputs.
// Terms are aligned to the largest exponent, cut 24 bits below it and added, and the sum is truncated.
// dot4.toml says the same to wavemu. BUG plants one mistake; 0 plants none.
module dot4 #(
    parameter integer BUG = 0
) (
    input  wire        clk,
    input  wire [63:0] a,  // element 0 in the low bits
    input  wire [63:0] b,
    input  wire [31:0] c,
    output reg  [31:0] d
);
  localparam NARROW_ALIGNER = BUG == 1;  // one bit too few is kept
  localparam SIGN_BEFORE_SHIFT = BUG == 2;  // so negative terms are cut downward
  localparam NO_SUBNORMALS = BUG == 3;
  localparam ROUNDS_HALF_UP = BUG == 4;
  localparam SHORT_ADDER = BUG == 5;  // the top carry is lost
  localparam ZERO_SETS_EXPONENT = BUG == 6;  // 0 * large takes part in the alignment
  localparam SHIFT_WRAPS = BUG == 7;  // the shifter sees only six bits of the distance
  localparam ZERO_TIMES_INF = BUG == 8;  // gives Inf and not NaN

  localparam integer TERMS = 5;  // the products, and then c
  localparam integer TERM_BITS = 26;  // 2 above the point and 24 below
  localparam integer SUM_BITS = 30;  // 3 carries and a sign more

  // Each term is worth magnitude * 2**(exponent - 127 - 24).
  wire [TERMS*TERM_BITS-1:0] magnitude;
  wire [TERMS*8-1:0] exponent;
  wire [TERMS-1:0] negative, infinite, invalid;

  function automatic [10:0] significand16(input [15:0] x);
    significand16 = x[14:10] != 0 ? {1'b1, x[9:0]} : NO_SUBNORMALS ? 11'd0 : {1'b0, x[9:0]};
  endfunction

  function automatic [7:0] at_least_one(input [7:0] field);
    at_least_one = field == 0 ? 8'd1 : field;
  endfunction

  genvar k;
  for (k = 0; k < 4; k = k + 1) begin : multiplier
    wire [15:0] x = a[16*k+:16], y = b[16*k+:16];
    wire [21:0] product = significand16(x) * significand16(y);
    wire special = &x[14:10] || &y[14:10];
    wire any_nan = x[14:0] > 15'h7c00 || y[14:0] > 15'h7c00;
    assign magnitude[TERM_BITS*k+:TERM_BITS] = {product, 4'b0};
    assign exponent[8*k+:8] = at_least_one({3'b0, x[14:10]}) + at_least_one({3'b0, y[14:10]}) + 8'd97;
    assign negative[k] = x[15] ^ y[15];
    assign infinite[k] = special;
    assign invalid[k] = any_nan || (special && product == 0 && !ZERO_TIMES_INF);
  end

  wire c_normal = c[30:23] != 0;
  assign magnitude[TERM_BITS*4+:TERM_BITS] = c_normal || !NO_SUBNORMALS ? {1'b0, c_normal, c[22:0], 1'b0} : 26'd0;
  assign exponent[8*4+:8] = at_least_one(c[30:23]);
  assign negative[4] = c[31];
  assign infinite[4] = &c[30:23];
  assign invalid[4] = c[30:0] > 31'h7f800000;

  // Align and add.
  reg [7:0] top, distance;
  reg signed [SUM_BITS-1:0] term, sum;
  integer t;
  always @* begin
    top = 1;
    for (t = 0; t < TERMS; t = t + 1)
      if ((magnitude[TERM_BITS*t+:TERM_BITS] != 0 || ZERO_SETS_EXPONENT) && exponent[8*t+:8] > top)
        top = exponent[8*t+:8];
    sum = 0;
    for (t = 0; t < TERMS; t = t + 1) begin
      distance = top - exponent[8*t+:8];
      if (SHIFT_WRAPS) distance[7:6] = 0;
      term = {4'b0, magnitude[TERM_BITS*t+:TERM_BITS]};
      if (SIGN_BEFORE_SHIFT && negative[t]) term = -term;
      term = term >>> distance;
      if (NARROW_ALIGNER) term[0] = 0;
      sum = !SIGN_BEFORE_SHIFT && negative[t] ? sum - term : sum + term;
    end
    if (SHORT_ADDER) sum[SUM_BITS-1] = sum[SUM_BITS-2];
  end

  // Normalise, but no further than the least exponent. The leading one then carries into the exponent field.
  wire [28:0] total = sum < 0 ? -sum : sum;
  wire [8:0] field_unshifted = top + 9'd3;
  reg [8:0] shift;
  integer position;
  always @* begin
    shift = 0;
    for (position = 0; position <= 28; position = position + 1) if (total[position]) shift = 28 - position;
    if (shift > field_unshifted) shift = field_unshifted;
  end
  wire [28:0] normalised = total << shift;
  wire [7:0] field = field_unshifted - shift;
  wire [30:0] finite = {field, 23'b0} + normalised[28:5] + (ROUNDS_HALF_UP && normalised[4]);

  wire plus_inf = |(infinite & ~negative), minus_inf = |(infinite & negative);
  always @(posedge clk)
    if (|invalid || (plus_inf && minus_inf)) d <= 32'h7fffffff;
    else if (plus_inf || minus_inf) d <= {minus_inf, 31'h7f800000};
    else d <= total == 0 ? 32'd0 : {sum < 0, finite};
endmodule
