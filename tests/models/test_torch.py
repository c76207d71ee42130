"""`torch.compile` against PyTorch itself."""

import json

import numpy as np
import pytest

import tilewright as tw
from benchmarks.models.account import Account
from tests.metalium.vendor import run_script
from tilewright.pipeline.models import serving_models
from tilewright.pipeline.run import Run
from tilewright.pipeline.settings import Settings

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def compare(model, *inputs, machine="reference", tolerance=1e-5):
    expected = model(*inputs)
    with tw.simulate(machine, top_k=1) as run:
        result = torch.compile(model, backend="tilewright", fullgraph=True)(*inputs)
    torch.testing.assert_close(result, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    return run


def convolutional():
    norm = nn.BatchNorm2d(8)
    norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)
    layers = nn.Conv2d(3, 8, 3, 2, 1), norm, nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Conv2d(8, 8, 3, 1, 2, 2, groups=2)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)).eval()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out, self.norm = nn.Linear(64, 192), nn.Linear(64, 64), nn.LayerNorm(64)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4)
        return x + F.gelu(self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)))


def assorted(x, index):
    images = x.view(2, 2, 3, 5)
    return [
        F.group_norm(images, 2),
        F.interpolate(images, scale_factor=2),
        F.avg_pool2d(images, 2, 2, 1, ceil_mode=True),
        F.adaptive_avg_pool2d(images, (2, 3)),
        F.conv_transpose2d(images, images[:, :, :2, :2], stride=2, padding=1, output_padding=1),
        F.pad(images, (2, 1, 1, 0), "reflect"),
        F.silu(x).cumsum(1) / x.var(1, keepdim=True),
        torch.cat([x[index, ::3], x.T[:3, :4].flip(0)]).log_softmax(0),
        x.index_copy(0, index[:2], x[:2] * 2).masked_fill(x > 1, 0).tril(),
        x.argmax(1) % 3 + index.sum() // 2,
        *x.bfloat16().max(0),
        (x @ x.T).softmax(-1) @ x,
    ]


def test_assorted_operators():
    compare(assorted, torch.randn(6, 10), torch.tensor([4, 0, -1]))


def edges(special, small, image):
    scalar, steps, stacked = special[0], torch.arange(-4.0, 8), image.view(1, 1, 2, 2, 9)
    return [
        special.sign(),
        special.argmax(),
        *special.min(0),
        *(steps // divisor for divisor in (0.1, 2, special[:, None], 0)),
        small < 300,
        small + 200,
        (small > 0).sign(),
        F.avg_pool2d((image * 9).long(), 2),
        F.pad(image, (2, -2, -1, 1), "reflect"),
        F.pad(stacked, (5, -9, 0, 0, 0, 0), "replicate"),
        torch.cat([image[:0], image[:0, :1], torch.tensor([])], 1),
        scalar.cumsum(0) + scalar.flip(0) + scalar.gather(0, torch.tensor(0)),
        scalar.index_select(0, torch.tensor([0])),
    ]


def test_the_edges_of_operators():
    special = torch.tensor([0.7, torch.inf, -torch.inf, torch.nan, -3])
    compare(edges, special, torch.tensor([-7, 0, 50, 100], dtype=torch.int8), torch.randn(1, 2, 3, 6))


def test_hyperbolic_functions_last_as_long_as_their_results():
    x = torch.tensor([0, 1e-5, 0.5, 3, 79.9, 80.1, 88.9, 89.4, 89.5, 3e38, torch.inf, torch.nan])
    compare(lambda x: (x.sinh(), x.cosh(), x.acosh(), x.asinh()), torch.cat([x, -x]))


def test_integer_ranges_with_fractional_bounds():
    def ranges(x):
        steps = (0.5, 5.5, 1.5), (-2.5, 3.2, 1.0), (5.7, -1.2, -2.5)
        counts = (0.5, 5.5, 4), (-2.7, 3.9, 7), (0.9, 0.9, 1), (-7, 100, 12), (2**24 + 1, 2**25 + 9, 9)
        calls = [(torch.arange, each) for each in steps] + [(torch.linspace, each) for each in counts]
        return [x + make(*bounds, dtype=dtype) for make, bounds in calls for dtype in (torch.int32, torch.int64)]

    compare(ranges, torch.tensor([0]), tolerance=0)


def test_layers_that_pytorch_spells_with_strides():
    model = nn.Sequential(nn.GroupNorm(2, 4), nn.Conv2d(4, 6, 1), nn.AdaptiveAvgPool2d(1))
    model[0].weight.normal_(), model[0].bias.normal_()
    compare(model, torch.randn(2, 4, 3, 3).to(memory_format=torch.channels_last))
    with pytest.raises(tw.TilewrightError, match="as_strided"):
        compare(lambda x: x.T.as_strided([2], [1]) + 1, torch.randn(3, 3))


@pytest.mark.parametrize(("machine", "tolerance"), [("wormhole", 5e-3), ("fusion-fp", 1e-5)])
def test_a_convolutional_network(machine, tolerance):
    compare(convolutional(), torch.randn(1, 3, 12, 12), machine=machine, tolerance=tolerance)


def test_blocks_are_fused_kept_in_l1_and_planned_once():
    run = compare(nn.Sequential(Block(), Block(), Block()), torch.randn(2, 40, 64), machine="wormhole", tolerance=1e-2)
    assert len(run.launches) == 3 * 4
    attention = run.launches[2::4]
    assert [launch.dram_bytes for launch in attention] == [0, 0, 0]
    assert attention[2].compile_seconds < attention[0].compile_seconds / 10
    assert run.launches[5].details["layer"] == "1.qkv"


class Decoder(nn.Module):
    """One token at a time, with rotary positions, and with two heads of queries for each of keys."""

    def __init__(self, capacity):
        super().__init__()
        self.embed, self.norm, self.out = nn.Embedding(50, 64), nn.RMSNorm(64), nn.Linear(128, 64)
        self.q, self.k, self.v = nn.Linear(64, 128), nn.Linear(64, 64), nn.Linear(64, 64)
        self.keys, self.values = (nn.Buffer(torch.zeros(1, 1, capacity, 64)) for _ in range(2))
        self.length, self.rates = nn.Buffer(torch.tensor([0])), nn.Buffer(torch.rand(64))

    def forward(self, token):
        def turned(x):
            return x + torch.cat([-x[..., 32:], x[..., :32]], -1) * (self.length * self.rates).sin()

        x = self.norm(self.embed(token))
        q, k, v = (each(x).view(1, -1, 1, 64) for each in (self.q, self.k, self.v))
        self.keys.index_copy_(2, self.length, turned(k))
        self.values.index_copy_(2, self.length, v)
        mask = torch.arange(self.keys.shape[2]).view(1, -1) <= self.length
        mixed = F.scaled_dot_product_attention(turned(q), self.keys, self.values, mask, enable_gqa=True)
        self.length.add_(1)
        return self.out(mixed.view(1, 128))


def decoders(capacity):
    ours, theirs = Decoder(capacity), Decoder(capacity)
    ours.load_state_dict(theirs.state_dict())
    return torch.compile(ours, backend="tilewright", fullgraph=True), theirs


def test_a_decoder_touches_only_the_filled_part_of_its_cache():
    (ours, theirs), run, traffic = decoders(4000), Account(Settings("wormhole", top_k=1)), []
    for step, length in enumerate([0, 1, 2, 3999]):
        for each in (ours, theirs):
            each.length.fill_(length)
        with serving_models(run):
            result = ours(torch.tensor([step]))
        torch.testing.assert_close(result, theirs(torch.tensor([step])), rtol=5e-3, atol=5e-3)
        traffic.append(sum(launch.dram_bytes for launch in run.launches) - sum(traffic))
    torch.testing.assert_close(ours.keys, theirs.keys, rtol=5e-3, atol=5e-3)
    assert "q+k+v" in [launch.details["layer"] for launch in run.launches]
    assert len(run.signatures) <= len(run.launches) / 4 and run.retiled == 0
    assert traffic[3] - traffic[0] > 0.8 * (theirs.keys.nbytes + theirs.values.nbytes)
    with pytest.raises(tw.TilewrightError, match="index 4000, but has only 4000"), serving_models(run):
        ours(torch.tensor([0]))


@pytest.mark.vendor
def test_an_emitted_decoder_keeps_its_cache_on_ttsim(tmp_path):
    ours, theirs = decoders(40)
    with serving_models(Run(Settings("wormhole", top_k=1), emit=tmp_path / "out")):
        for token in (0, 1):
            ours(torch.tensor([token]))
    steps = json.loads((tmp_path / "out/model.json").read_text())["steps"]
    assert len([*(tmp_path / "out").glob("*/host.py")]) == len(steps)
    tokens = [7, 3, 9]
    inputs, outputs = ([tmp_path / f"{kind}{token}.npz" for token in tokens] for kind in ("in", "out"))
    for token, path in zip(tokens, inputs, strict=True):
        np.savez(path, token=[token])
    process = run_script("ttsim", "wormhole", tmp_path / "out/model.py", "--inputs", *inputs, "--outputs", *outputs)
    assert process.returncode == 0, process.stdout[-3000:]
    for token, path in zip(tokens, outputs, strict=True):
        np.testing.assert_allclose(np.load(path)["output0"], theirs(torch.tensor([token])), atol=5e-3)


@pytest.mark.vendor
def test_an_emitted_model_gives_the_outputs_that_no_kernel_writes(tmp_path):
    def step(x, unread, total):
        before, doubled = total.clone(), x * 2
        total.add_(x)
        return doubled, doubled.clone(), x.clone(), unread.clone(), torch.arange(3).bfloat16(), before

    total = torch.ones(32)
    with serving_models(Run(Settings("wormhole", top_k=1), emit=tmp_path / "out")):
        torch.compile(step, backend="tilewright", fullgraph=True)(torch.zeros(32), torch.tensor([1, 2]), total)
    np.savez(given := tmp_path / "in.npz", x=(x := torch.arange(32.0)), unread=(unread := torch.tensor([7, 2**40])))
    outputs = [tmp_path / "first.npz", tmp_path / "second.npz"]
    process = run_script(
        "ttsim", "wormhole", tmp_path / "out/model.py", "--inputs", given, given, "--outputs", *outputs
    )
    assert process.returncode == 0, process.stdout[-3000:]
    for path in outputs:
        expected = {f"output{number}": each.tolist() for number, each in enumerate(step(x, unread, total))}
        assert {name: array.tolist() for name, array in np.load(path).items()} == expected


def test_an_input_that_is_read_before_it_is_updated_keeps_its_old_value():
    def step(cache, place, row):
        before = cache.sum(0)
        return before, cache.index_copy_(0, place, row).sum(0) - before

    ours, place, row = torch.randn(40, 32), torch.tensor([33]), torch.randn(1, 32)
    theirs = ours.clone()
    with tw.simulate("wormhole", top_k=1):
        result = torch.compile(step, backend="tilewright", fullgraph=True)(ours, place, row)
    torch.testing.assert_close((result, ours), (step(theirs, place, row), theirs), rtol=1e-4, atol=1e-4)


def test_pooling_on_a_mesh_is_exact():
    x = torch.randn(1, 4, 6, 9)
    x[0, 0, :3, :4], x[0, 1, 2, 2] = -torch.inf, torch.inf
    compare(nn.MaxPool2d(3, 2, 1), x, machine="wormhole", tolerance=0)


def test_changed_weights_and_sizes_are_noticed():
    model = nn.Linear(4, 3)
    compiled = torch.compile(model, backend="tilewright", options={"machine": "reference"})
    for rows in (2, 2, 5, 7):
        model.weight.data.mul_(2)
        x = torch.randn(rows, 4)
        torch.testing.assert_close(compiled(x), model(x))


def test_gradients():
    model, x = nn.Sequential(nn.Linear(4, 3), nn.Tanh()), torch.randn(2, 4)
    with torch.enable_grad(), tw.simulate("reference"):
        losses = [each(x).sum() for each in (torch.compile(model, backend="tilewright"), model)]
        torch.testing.assert_close(*(torch.autograd.grad(loss, model[0].weight) for loss in losses))


def test_unsupported_operators_are_listed_together():
    def model(x):
        return torch.lgamma(x.sort().values)

    with pytest.raises(tw.TilewrightError, match="2 operators") as caught:
        compare(model, torch.randn(4))
    assert "sort" in caught.value.notes[0] and "lgamma" in caught.value.notes[1]
    assert "x.sort()" in caught.value.location.source


def test_an_index_out_of_range_is_refused():
    with pytest.raises(tw.TilewrightError, match="index 9, but has only 4"), tw.simulate("reference"):
        torch.compile(nn.Embedding(4, 2), backend="tilewright")(torch.tensor([1, 9]))
