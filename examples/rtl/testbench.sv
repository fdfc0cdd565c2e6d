// Drives dot4, or with -DUNIT=fma4 that unit, from the files of `wavemu generate --dots --export hex` in this folder.
// It counts mismatches itself, and writes results.hex so that `wavemu verify` can explain them.
`ifndef UNIT
`define UNIT dot4
`endif
module testbench;
  import vectors_pkg::*;
  parameter integer BUG = 0;

  reg [A_WIDTH-1:0] a_words[0:COUNT*A_WORDS-1];
  reg [B_WIDTH-1:0] b_words[0:COUNT*B_WORDS-1];
  reg [C_WIDTH-1:0] c_words[0:COUNT-1];
  reg [D_WIDTH-1:0] expected[0:COUNT-1], defined[0:COUNT-1], results[0:COUNT-1];

  reg clk = 0;
  reg [K*A_WIDTH-1:0] a;
  reg [K*B_WIDTH-1:0] b;
  reg [C_WIDTH-1:0] c;
  wire [D_WIDTH-1:0] d;
  `UNIT #(.BUG(BUG)) unit (.clk(clk), .a(a), .b(b), .c(c), .d(d));

  integer vector, k, wrong = 0;
  initial begin
    $readmemh("a.hex", a_words);
    $readmemh("b.hex", b_words);
    $readmemh("c.hex", c_words);
    $readmemh("d.hex", expected);
    $readmemh("defined.hex", defined);
    for (vector = 0; vector < COUNT; vector = vector + 1) begin
      for (k = 0; k < K; k = k + 1) begin
        a[k*A_WIDTH+:A_WIDTH] = a_words[vector*K+k];
        b[k*B_WIDTH+:B_WIDTH] = b_words[vector*K+k];
      end
      c = c_words[vector];
      #1 clk = 1;
      #1 clk = 0;
      results[vector] = d;
      // !== so that an x, from the unit or from a missing file, counts as wrong.
      if (((d ^ expected[vector]) & defined[vector]) !== 0) wrong = wrong + 1;
    end
    $writememh("results.hex", results);
    if (wrong != 0) $fatal(1, "FAIL: %0d of %0d results differ", wrong, COUNT);
    $display("PASS: %0d results", COUNT);
    $finish;
  end
endmodule
