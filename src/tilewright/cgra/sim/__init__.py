"""The cycle-accurate simulator of the array, the scratchpad, the DMA engine and the host."""
