"""How far queueing falls short of the ideal. `python -m benchmarks.mesh.model --fit` fits these to the simulator."""

FRICTION = {
    "reading": 0.52,  # Times the load on the busiest link, for reads.
    "writing": 0.84,  # The same for writes.
    "spread_reading": 1.28,  # Factors on those where the networks are balanced.
    "spread_writing": 2.09,
    "banking": 0.18,  # Times the load on the busiest bank.
    "bunching": 0.63,  # The share of the first blocks' pile on one bank that later blocks do not even out.
    "sharpness": 0.61,  # The power of the norm that stands for the greater of those two limits.
    "spread_banking": 1.06,  # Those two where the networks are balanced.
    "spread_sharpness": 3.1,
    "pausing": 2.01,  # The share of the latency of each burst of reads for which the port is idle.
    "nearing": 1.28,  # The load on the busiest link over that on the busiest bank, with cores near their banks.
    "settling": 1.07,  # The repeats of a transfer after which cores are half way out of step.
    "drifting": 1.02,  # Times the queueing of cores that are.
    "filling": 0.92,  # Times the load on the busiest link, below which they cannot go.
    "waiting": 1.02,  # The share of the longest latency that a read waits for.
    "draining": 1.13,  # The same for a write.
    "meeting": 0.98,  # The same for a multicast.
    "sending": 0.66,  # The share of other multicasts on a link that one waits for.
    "turning": 3.39,  # Times the banks' turnarounds, which also stall the links that lead there.
    "crossing": 0.35,  # What a transfer loses to one on another processor, as a share of the DRAM time of that.
    "jostling": 0.69,  # The same for the time that both want the links of one network.
    "straying": 0.19,  # The share of balanced traffic on the network that it does not prefer.
    "sprawling": 1.51,  # Times the load of a multicast to a rectangle, which needs all its links at once.
    "trailing": 0.03,  # The share of the other processor's queue at the banks that a read waits behind.
    "spread_trailing": 0.25,
    "coupling": 0.68,  # The share of the other processor's transfer that a barrier on shared networks waits for.
}
