"""How far queueing falls short of the ideal. `python -m benchmarks.mesh.model --fit` fits these to the simulator."""

FRICTION = {
    "reading": 0.52,  # Times the load on the busiest link, for reads.
    "writing": 0.79,  # The same for writes.
    "spread_reading": 0.61,  # Factors on those where the networks are balanced.
    "spread_writing": 1.62,
    "banking": 0.37,  # Times the load on the busiest bank.
    "bunching": 0.72,  # The share of the first blocks' pile on one bank that later blocks do not even out.
    "sharpness": 0.77,  # The power of the norm that stands for the greater of those two limits.
    "spread_banking": 1.02,  # Those two where the networks are balanced.
    "spread_sharpness": 1.89,
    "pausing": 0.44,  # Times the latency of each burst of reads, for which a core's port is idle.
    "nearing": 1.15,  # The load on the busiest link over that on the busiest bank, with cores near their banks.
    "settling": 0.84,  # The repeats of a transfer after which cores are half way out of step.
    "drifting": 0.98,  # Times the queueing of cores that are.
    "filling": 0.9,  # Times the load on the busiest link, below which they cannot go.
    "waiting": 1.14,  # Times the longest latency, for a read.
    "draining": 1.11,  # The same for a write.
    "meeting": 0.66,  # The same for a multicast.
    "sending": 0.75,  # The share of other multicasts on a link that one waits for.
    "turning": 9.13,  # Times the banks' turnarounds, which also stall the links that lead there.
    "crossing": 0.07,  # What a transfer loses to one on another processor, as a share of the DRAM time of that.
    "jostling": 1.06,  # The same for the time that both want the links of one network.
    "straying": 0.3,  # The share of balanced traffic on the network that it does not prefer.
    "sprawling": 1.8,  # Times the load of a multicast to a rectangle, which needs all its links at once.
    "trailing": 0.43,  # The share of the other processor's queue at the banks that a read on shared networks waits for.
    "flooding": 0.9,  # What two reads on shared networks lose, as a share of the lesser time that they jam them.
    "jittering": 0.0,  # The share of a read into a queue of one slot that shows, since no two blocks take as long.
    "lagging": 0.01,  # The share of any transfer that does.
    "merging": 0.9,  # Times the latency of one level of a merge.
    "gathering": 2.64,  # Times the time that its partial results take on a link.
    "coupling": 0.09,  # The share of the other processor's transfer that a barrier on shared networks waits for.
}
