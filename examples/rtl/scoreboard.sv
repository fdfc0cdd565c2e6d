// Checks fma4 while it runs, against the C model of `wavemu model fma4.toml`. It reads no file.
// With +PLANTED it checks a second copy, which has the bug that -GBUG=n chose at the build.
module scoreboard #(
    parameter integer BUG = 3
);
  import fma4_model_pkg::*;
  localparam integer COUNT = 5000, SHOWN = 3;

  reg clk = 0;
  reg [63:0] a, b;
  reg [31:0] c;
  wire [31:0] clean_d, planted_d;
  reg [31:0] d;
  fma4 clean (.clk(clk), .a(a), .b(b), .c(c), .d(clean_d));
  fma4 #(.BUG(BUG)) planted (.clk(clk), .a(a), .b(b), .c(c), .d(planted_d));

  // Random bits, or often a zero, a power of two, the value just below one, or a subnormal.
  function automatic longint unsigned drawn(input integer width, input integer fraction_bits);
    longint unsigned bits = 64'($urandom) >> (32 - width), fraction = (64'd1 << fraction_bits) - 1;
    case ($urandom % 6)
      0: return 0;
      1: return bits & ~fraction;
      2: return bits | fraction;
      3: return bits & fraction;
      default: return bits;
    endcase
  endfunction

  longint unsigned a_words[FMA4_DEPTH], b_words[FMA4_DEPTH], expected;
  integer wrong = 0;
  initial begin
    repeat (COUNT) begin
      for (int k = 0; k < FMA4_DEPTH; k++) begin
        a_words[k] = drawn(FMA4_A_BITS, 10);
        b_words[k] = drawn(FMA4_B_BITS, 10);
      end
      a = {a_words[3][15:0], a_words[2][15:0], a_words[1][15:0], a_words[0][15:0]};
      b = {b_words[3][15:0], b_words[2][15:0], b_words[1][15:0], b_words[0][15:0]};
      c = 32'(drawn(FMA4_C_BITS, 23));
      #1 clk = 1;
      #1 clk = 0;
      d = $test$plusargs("PLANTED") ? planted_d : clean_d;
      expected = fma4_dot(a_words, b_words, 64'(c));
      if (d !== expected[31:0]) begin
        wrong++;
        if (wrong <= SHOWN) $display("a=%h b=%h c=%h: expected %h, got %h", a, b, c, expected[31:0], d);
      end
    end
    if (wrong != 0) $fatal(1, "FAIL: %0d of %0d results differ", wrong, COUNT);
    $display("PASS: %0d results", COUNT);
    $finish;
  end
endmodule
