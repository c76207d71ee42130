// A behavioural model of a floating-point unit. Replace it with a real one for synthesis; the registers that give
// each operation its latency are outside it.
module tw_float(input [7:0] code, input [1:0] size, input [63:0] a, input [63:0] b, output [63:0] result);
  import "DPI-C" pure function longint tw_float_model(input int code, input int bits, input longint a, input longint b);
  assign result = code == 0 ? 0 : tw_float_model({24'b0, code}, 8 << size, a, b);
endmodule
