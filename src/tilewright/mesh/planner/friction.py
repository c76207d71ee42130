"""How far queueing falls short of the ideal. `python -m benchmarks.mesh.model --fit` fits these to the simulator."""

FRICTION = {
    "reading": 0.51,  # Times the load on the busiest link, for reads.
    "writing": 0.74,  # The same for writes.
    "spread_reading": 1.19,  # Factors on those where the networks are balanced.
    "spread_writing": 1.79,
    "banking": 0.64,  # Times the load on the busiest bank.
    "bunching": 0.52,  # The share of the first blocks' pile on one bank that later blocks do not even out.
    "sharpness": 0.9,  # The power of the norm that stands for the greater of those two limits.
    "spread_banking": 1.03,  # Those two where the networks are balanced.
    "spread_sharpness": 1.95,
    "flooding": 0.05,  # How much reads slow down for each e-fold growth of a bank's backlog.
    "backlog": 230.5,  # The requests at which that starts.
    "settling": 0.5,  # The repeats of a transfer after which cores are half way out of step.
    "drifting": 0.92,  # Times the queueing of cores that are.
    "filling": 0.94,  # Times the load on the busiest link, below which they cannot go.
    "waiting": 1.07,  # The share of the longest latency that a read waits for.
    "draining": 0.99,  # The same for a write.
    "meeting": 0.96,  # The same for a multicast.
    "sending": 0.62,  # The share of other multicasts on a link that one waits for.
    "turning": 6.78,  # Times the banks' turnarounds, which also stall the links that lead there.
    "crossing": 0.41,  # What a transfer loses to one on another processor, as a share of the DRAM time of that.
    "jostling": 0.83,  # The same for the time that both want the links of one network.
    "coupling": 0.42,  # The share of the other processor's transfer that a barrier on shared networks waits for.
    "starting": 0.68,  # The share of the other senders' first blocks that the first of them waits for.
}
