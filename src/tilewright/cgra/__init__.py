"""The CGRA target: loops to dataflow graphs, to a mapping, to bits, which a simulator or generated Verilog runs."""
