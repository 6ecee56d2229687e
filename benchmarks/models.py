"""Four models as their users would write them."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.norm1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.norm2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.shortcut = nn.Sequential()
        if stride > 1:
            self.shortcut.extend([nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)])

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        out = self.norm2(self.conv2(torch.relu(self.norm1(self.conv1(x)))))
        out += self.shortcut(x)
        return torch.relu(out)


def resnet(shape: tuple[int, ...], classes: int) -> nn.Module:
    """ResNet-8, as in MLPerf Tiny."""
    stem = [nn.Conv2d(shape[0], 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    blocks = [Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, classes))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int = 4) -> None:
        super().__init__()
        wide, self.skips = inputs * expansion, stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            *(nn.Conv2d(inputs, wide, 1, bias=False), nn.BatchNorm2d(wide), nn.ReLU6(inplace=True)),
            *(
                nn.Conv2d(wide, wide, 3, stride, 1, groups=wide, bias=False),
                nn.BatchNorm2d(wide),
                nn.ReLU6(inplace=True),
            ),
            *(nn.Conv2d(wide, outputs, 1, bias=False), nn.BatchNorm2d(outputs)),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.layers(x) if self.skips else self.layers(x)  # type: ignore[no-any-return]


def mobilenet(shape: tuple[int, ...], classes: int) -> nn.Module:
    """Four of MobileNetV2's blocks."""
    stem = [nn.Conv2d(shape[0], 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU6(inplace=True)]
    blocks = [InvertedResidual(*sizes) for sizes in ((16, 16, 1), (16, 24, 2), (24, 24, 1), (24, 32, 2))]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, classes))


class Lstm(nn.Module):
    def __init__(self, shape: tuple[int, ...], classes: int) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(shape[0], 32, batch_first=True), nn.Linear(32, classes)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        steps, _ = self.lstm(x.transpose(1, 2))
        return self.head(steps[:, -1])  # type: ignore[no-any-return]


class Transformer(nn.Module):
    """Patches of four steps, a learnt position for each, and two of torch's encoder layers with their usual dropout."""

    def __init__(self, shape: tuple[int, ...], classes: int, dropout: float = 0.1) -> None:
        super().__init__()
        self.patches, self.head = nn.Conv1d(shape[0], 32, 4, 4), nn.Linear(32, classes)
        self.positions = nn.Parameter(0.02 * torch.randn(1, shape[1] // 4, 32))
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, dropout, batch_first=True), 2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(self.patches(x).transpose(1, 2) + self.positions).mean(1))  # type: ignore[no-any-return]
