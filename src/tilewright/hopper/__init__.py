"""The Hopper target: kernel IR, with TLE, through Gluon to an sm_90 cubin."""
