"""`torch.compile` against PyTorch itself."""

import pytest

import tilewright as tw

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
    torch.testing.assert_close(result, expected, rtol=tolerance, atol=tolerance)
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
