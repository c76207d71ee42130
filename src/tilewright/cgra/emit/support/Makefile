# `make` builds the Verilog with Verilator and runs this launch on it. `make driver.o` cross-compiles the driver.
# Launches on the same fabric can share one build: make BUILD=../other/build
BUILD ?= build
RISCV_CC ?= python -m ziglang cc -target riscv64-linux-musl

run: $(BUILD)/bench driver.so
	$(BUILD)/bench

$(BUILD)/bench:
	verilator --cc --exe --build -Wno-fatal -Wno-lint -Wno-UNOPTFLAT -Wno-SYMRSVDWORD --x-initial 0 --output-split 0 \
	  --top-module tw_cgra --Mdir $(BUILD) -o bench -MAKEFLAGS "-s OPT_FAST=-O0 OPT_GLOBAL=-O0" \
	  -LDFLAGS "-rdynamic -ldl" cgra.v float.sv $(abspath bench.cpp)

driver.so: driver.c
	$(CC) -O1 -ffp-contract=off -shared -fPIC -DTW_BENCH driver.c -lm -o $@

driver.o: driver.c
	$(RISCV_CC) -O2 -ffp-contract=off -c driver.c -o $@

.PHONY: run
