"""The banks with their arbiters, and the port to DRAM. Each bank has a second port, for the host and the DMA engine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from amaranth.hdl import Cat, Const, Mux, Signal

from tilewright.cgra.rtl.block import Block, Net
from tilewright.machine.fabric import Fabric

Client = Mapping[str, Net]
"""The memory signals of a unit."""


def _first(block: Block, name: str, requests: Sequence[Net]) -> list[Net]:
    grants = block.wire(name, Cat(*requests) & -Cat(*requests), len(requests))
    return [grants[place] for place in range(len(requests))]


def _granted(grants: Sequence[Net], values: Sequence[Net]) -> Net:
    chosen = Const(0)
    for grant, value in zip(grants, values, strict=True):
        chosen = chosen | Mux(grant, value, 0)
    return chosen


def build_scratchpad(
    block: Block, fabric: Fabric, clients: Sequence[tuple[int, Client]], run: Net, advance: Net
) -> None:
    """Serve the clients of each group in their order, and drive `advance` once none is left waiting."""
    lanes, rows = fabric.word_bytes.bit_length() - 1, fabric.scratchpad.bank_bytes // fabric.word_bytes
    row_bits, reach, bits = rows.bit_length() - 1, fabric.scratchpad.reach, fabric.word_bits

    def placed(name: str, row: Net, address: Net, size: Net, value: Net, writes: Net) -> Net:
        """A row, the bytes of it to write, and their values."""
        mask = block.choose(f"{name}_mask", size, [1, 3, 15, 255], fabric.word_bytes) << address[:lanes]
        return block.wire(
            name, Cat(row[:row_bits], Mux(writes, mask, 0)[: fabric.word_bytes], (value << 8 * address[:lanes])[:bits])
        )

    def serve(bank: object, access: Net, enable: Net) -> Net:
        row, mask, value = access[:row_bits], access[row_bits:-bits], access[-bits:]
        block.write(bank, row, value, Mux(enable, mask, 0), granularity=8)
        return block.read(bank, row)

    address, size = block.port("memory_address", 32), block.port("memory_size", 2)
    host = placed("host", address[lanes:], address, size, block.port("memory_in", bits), block.port("memory_write"))
    served = [Signal(name=f"served{place}") for place in range(len(clients))]
    waiting = [client["request"] & ~done for (_, client), done in zip(clients, served, strict=True)]
    wanted = [(c["bank"] + (c["address"][lanes:] & (1 << c["spread"]) - 1))[:3] for _, c in clients]
    accesses = [
        placed(f"access{n}", c["address"][lanes:] >> c["spread"], c["address"], c["size"], c["stored"], c["stores"])
        for n, (_, c) in enumerate(clients)
    ]
    answers: list[list[tuple[Net, Net]]] = [[] for _ in clients]
    host_rows = []
    for number in range(fabric.scratchpad.banks):
        bank = block.memory(f"bank{number}", bits, rows)
        host_rows.append(serve(bank, host, address[lanes + row_bits :] == number))
        if own := [n for n, (group, _) in enumerate(clients) if group == number // reach]:
            grants = _first(
                block,
                f"grants{number}",
                [waiting[n] & ~clients[n][1]["far"] & (wanted[n] == number % reach) for n in own],
            )
            row = serve(
                bank, block.wire(f"chosen{number}", _granted(grants, [accesses[n] for n in own]), len(host)), run
            )
            for n, grant in zip(own, grants, strict=True):
                answers[n].append((grant, row >> 8 * clients[n][1]["address"][:lanes]))
    block.port(
        "memory_out",
        bits,
        block.choose("host_row", address[lanes + row_bits :], host_rows, bits) >> 8 * address[:lanes],
    )

    grants = _first(
        block, "far_grants", [each & client["far"] for each, (_, client) in zip(waiting, clients, strict=True)]
    )
    block.port("far_request", 1, Cat(*grants).any())
    for name in ("address", "size", "stores", "stored"):
        block.port(f"far_{name}", len(clients[0][1][name]), _granted(grants, [client[name] for _, client in clients]))
    done, loaded, left = block.port("far_done"), block.port("far_loaded", bits), []
    for n, (_, client) in enumerate(clients):
        sources, values = zip(*answers[n], (grants[n] & done, loaded), strict=True)
        now, held = block.wire(f"answered{n}", Cat(*sources).any()), Signal(bits, name=f"held{n}")
        block.m.d.comb += client["loaded"].eq(Mux(now, _granted(sources, values), held))
        block.update(held, client["loaded"], run)
        block.update(served[n], ~advance & (served[n] | now), run)
        left.append(waiting[n] & ~now)
    block.m.d.comb += advance.eq(run & ~Cat(*left).any())
