"""The networks, each with its inputs. Weights come from the Hugging Face hub."""

import torch
from torch import nn


def _convolution(inputs, outputs, size, stride):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


class Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = _convolution(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = _convolution(outputs, outputs, 3, 1)
        self.downsample = nn.Sequential(*_convolution(inputs, outputs, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class ResNet18(nn.Module):
    """He et al. (2015), with the names that the published weights use."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = _convolution(3, 64, 7, 2)
        self.maxpool, self.fc = nn.MaxPool2d(3, 2, 1), nn.Linear(512, 1000)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Residual(max(width // 2, 64), width), Residual(width, width)) for width in (64, 128, 256, 512)
        )

    def forward(self, x):
        x = self.maxpool(self.bn1(self.conv1(x)).relu())
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


def resnet18(size=224):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval(), [nn.functional.interpolate(torch.randn(1, 3, 14, 14), size, mode="bilinear")]


class _Encoder(nn.Module):
    def __init__(self, bert):
        super().__init__()
        self.bert = bert

    def forward(self, tokens, mask):
        return self.bert(tokens, attention_mask=mask).last_hidden_state


def minilm(size=128):
    from transformers import AutoModel, AutoTokenizer

    name, text = "sentence-transformers/all-MiniLM-L6-v2", "A compiler maps each layer onto a grid of cores. " * 9
    given = AutoTokenizer.from_pretrained(name)(
        text, padding="max_length", truncation=True, max_length=size, return_tensors="pt"
    )
    return _Encoder(AutoModel.from_pretrained(name)).eval(), [given.input_ids, given.attention_mask]


def block(size=128):
    """One of all-MiniLM-L6-v2's six."""
    return minilm(size)[0].bert.encoder.layer[0], [torch.randn(1, size, 384)]


NETWORKS = {"resnet18": resnet18, "minilm": minilm, "block": block}
