"""Generates tokens with a small decoder, and compares each step's logits with PyTorch's."""

import argparse
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache

from benchmarks.models.account import Account
from tilewright.pipeline.models import serving_models
from tilewright.pipeline.settings import Settings


def stepper(model, length):
    """A function from a token and its position to the next logits. Its cache has room for `length` tokens."""
    cache, config = StaticCache(model.config, max_cache_len=length), model.config
    cache.early_initialization(1, config.num_key_value_heads, config.head_dim, model.dtype, "cpu")
    return lambda token, position: model(token, position_ids=position, past_key_values=cache).logits[0, -1].float()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--machine", default="wormhole")
    parser.add_argument("--prompt", default="Once upon")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--capacity", type=int, default=256, help="the tokens that the cache has room for")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--layers", type=int, help="keep only the first few")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    changes = {"num_hidden_layers": options.layers} if options.layers else {}
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=getattr(torch, options.dtype), **changes).eval()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(options.prompt).input_ids
    steps = len(tokens) + options.tokens - 1
    theirs, ours = (stepper(model, max(options.capacity, steps)) for _ in range(2))
    ours = torch.compile(ours, backend="tilewright", fullgraph=True)
    error, agreed, programs, seconds, bound = 0, 0, set(), 0, 0
    for position in range(steps):
        given, start = (torch.tensor([[tokens[position]]]), torch.tensor([[position]])), time.process_time()
        with serving_models(run := Account(Settings(options.machine), table=not position)):
            logits = ours(*given)
        expected = theirs(*given)
        error, agreed = max(error, (logits - expected).abs().max()), agreed + (logits.argmax() == expected.argmax())
        tokens += [int(logits.argmax())] * (position + 1 == len(tokens))
        fresh, programs = len(run.signatures - programs), programs | run.signatures
        seconds += sum(launch.seconds for launch in run.launches)
        bound += sum(launch.seconds * launch.bound_cycles / max(launch.cycles, 1) for launch in run.launches)
        figures = f"{run.cycles:,} cycles, {fresh} new programs, error {error:.2g}"
        print(f"step {position}: {figures}, {time.process_time() - start:.1f} s of CPU", flush=True)
    print(repr(tokenizer.decode(tokens)))
    print(f"largest error {error:.2g}, of logits up to {expected.abs().max():.3g}; {agreed} of {steps} choices agree")
    if seconds:
        print(f"{steps / seconds:.0f} tokens a second (simulated), against a bound of {steps / bound:.0f}")
        print(f"the last step: {run}")


if __name__ == "__main__":
    main()
