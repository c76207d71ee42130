"""A matrix multiplication in Helion.

tilewright run examples/helion/matmul.py -- -m 1024 -n 1024 -k 1024
"""

import argparse

import helion
import helion.language as hl
import torch


@helion.kernel
def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    out = torch.empty([a.size(0), b.size(1)], dtype=a.dtype, device=a.device)
    for rows, columns in hl.tile(out.size()):
        acc = hl.zeros([rows, columns], dtype=torch.float32)
        for depth in hl.tile(a.size(1)):
            acc = hl.dot(a[rows, depth], b[depth, columns], acc=acc)
        out[rows, columns] = acc.to(out.dtype)
    return out


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in "mnk":
        parser.add_argument(f"-{name}", type=int, default=512)
    parser.add_argument("--no-check", action="store_true", help="skip the comparison, as `tilewright plan` needs")
    args = parser.parse_args()

    torch.manual_seed(0)
    a, b = (torch.randn(shape, dtype=torch.bfloat16) for shape in ((args.m, args.k), (args.k, args.n)))
    out = matmul(a, b)
    if not args.no_check:
        expected = a.float() @ b.float()
        print(f"relative error against torch: {(out - expected).norm() / expected.norm():.2e}")


if __name__ == "__main__":
    main()
