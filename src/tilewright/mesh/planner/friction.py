"""How far queueing falls short of the ideal. `python -m benchmarks.mesh.model --fit` fits these to the simulator."""

FRICTION = {
    "reading": 0.51,  # Times the load on the busiest link, for reads.
    "writing": 0.8,  # The same for writes.
    "spread_reading": 0.61,  # Factors on those where the networks are balanced.
    "spread_writing": 1.41,
    "banking": 0.32,  # Times the load on the busiest bank.
    "bunching": 0.72,  # The share of the first blocks' pile on one bank that later blocks do not even out.
    "sharpness": 0.73,  # The power of the norm that stands for the greater of those two limits.
    "spread_banking": 1.03,  # Those two where the networks are balanced.
    "spread_sharpness": 1.77,
    "pausing": 0.19,  # Times the latency of each burst of reads, for which a core's port is idle.
    "nearing": 1.28,  # The load on the busiest link over that on the busiest bank, with cores near their banks.
    "settling": 0.83,  # The repeats of a transfer after which cores are half way out of step.
    "drifting": 0.95,  # Times the queueing of cores that are.
    "filling": 0.85,  # Times the load on the busiest link, below which they cannot go.
    "waiting": 1.13,  # Times the longest latency, for a read.
    "draining": 1.13,  # The same for a write.
    "meeting": 0.64,  # The same for a multicast.
    "sending": 0.77,  # The share of other multicasts on a link that one waits for.
    "turning": 9.66,  # Times the banks' turnarounds, which also stall the links that lead there.
    "crossing": 0.12,  # What a transfer loses to one on another processor, as a share of the DRAM time of that.
    "jostling": 1.04,  # The same for the time that both want the links of one network.
    "straying": 0.3,  # The share of balanced traffic on the network that it does not prefer.
    "sprawling": 1.83,  # Times the load of a multicast to a rectangle, which needs all its links at once.
    "trailing": 0.41,  # The share of the other processor's queue at the banks that a read on shared networks waits for.
    "flooding": 0.87,  # What two reads on shared networks lose, as a share of the lesser time that they jam them.
    "lagging": 0.01,  # The share of a hidden transfer that still shows, since no two take as long.
    "merging": 0.82,  # Times the latency of one level of a merge.
    "gathering": 2.56,  # Times the time that its partial results take on a link.
    "coupling": 0.17,  # The share of the other processor's transfer that a barrier on shared networks waits for.
}
