"""How far queueing falls short of the ideal. `python -m benchmarks.mesh.model --fit` fits these to the simulator."""

FRICTION = {
    "reading": 0.48,  # Times the load on the busiest link, for reads.
    "writing": 0.84,  # The same for writes.
    "spread_reading": 1.21,  # Factors on those where the networks are balanced.
    "spread_writing": 1.9,
    "banking": 0.4,  # Times the load on the busiest bank.
    "bunching": 0.62,  # The share of the first blocks' pile on one bank that later blocks do not even out.
    "sharpness": 0.78,  # The power of the norm that stands for the greater of those two limits.
    "spread_banking": 1.06,  # Those two where the networks are balanced.
    "spread_sharpness": 2.75,
    "pausing": 0.8,  # The share of the latency of each burst of reads for which the port is idle.
    "nearing": 1.2,  # The load on the busiest link over that on the busiest bank, with cores near their banks.
    "settling": 0.49,  # The repeats of a transfer after which cores are half way out of step.
    "drifting": 1.01,  # Times the queueing of cores that are.
    "filling": 0.91,  # Times the load on the busiest link, below which they cannot go.
    "waiting": 1.01,  # The share of the longest latency that a read waits for.
    "draining": 1.13,  # The same for a write.
    "meeting": 0.96,  # The same for a multicast.
    "sending": 0.62,  # The share of other multicasts on a link that one waits for.
    "turning": 4.29,  # Times the banks' turnarounds, which also stall the links that lead there.
    "crossing": 0.52,  # What a transfer loses to one on another processor, as a share of the DRAM time of that.
    "jostling": 0.75,  # The same for the time that both want the links of one network.
    "coupling": 0.69,  # The share of the other processor's transfer that a barrier on shared networks waits for.
}
