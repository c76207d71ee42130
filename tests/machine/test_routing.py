import itertools

import pytest

from tilewright.machine.files import load_mesh
from tilewright.machine.routing import Link, routes


def walk(size, network, source, target):
    """NoC 0 goes right and then down. NoC 1 goes up and then left."""
    here, links = list(source), [(network, source, Link.INJECT)]
    for axis in (1, 0) if network else (0, 1):
        while here[axis] != target[axis]:
            links.append((network, tuple(here), (Link.X, Link.Y)[axis]))
            here[axis] = (here[axis] + (-1 if network else 1)) % size[axis]
    return [*links, (network, target, Link.EJECT)]


@pytest.mark.parametrize("name", ["wormhole", "blackhole"])
@pytest.mark.parametrize("network", [0, 1])
def test_routes_are_those_of_a_walk_round_the_torus(name, network):
    machine = load_mesh(name).with_cores(8, 3)
    tables = routes(machine)
    cores = [machine.position(x, y) for y in range(3) for x in range(8)]
    banks = [bank[network] for bank in machine.dram.banks]
    for table, sources, targets in [
        (tables.paths[:, : tables.cores, : tables.cores], cores, cores),
        (tables.core_to_bank, cores, banks),
        (tables.bank_to_core, banks, cores),
    ]:
        for (i, source), (j, target) in itertools.product(enumerate(sources), enumerate(targets)):
            links = [tables.describe(link) for link in table[network, i, j] if link < tables.links]
            assert links == walk(machine.noc.size, network, source, target)


def test_a_multicast_crosses_each_link_once():
    tables = routes(load_mesh("wormhole"))
    kinds = [tables.describe(link)[2] for link in tables.multicast(0, 0, 0, 0, 8, 2)]
    # The row passes one column of DRAM.
    assert [kinds.count(kind) for kind in Link] == [1, 8, 8, 15]


def test_a_pair_of_cores_shares_one_port_of_a_ring():
    tables = routes(load_mesh("triple-ring"))
    assert (tables.bank_to_core[0, :, :32] == tables.bank_to_core[0, :, 32:]).all()
    assert tables.hops[:, 0, 32].tolist() == [0, 1]
