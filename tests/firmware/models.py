"""Models for the firmware's tests to name in a job."""

import torch
from torch import nn


class Assorted(nn.Module):
    """Two dropout masks, pooling, grouped and padded convolutions, cropping, a recurrence, and a layer used twice."""

    def __init__(self, shape, classes):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(shape[0], 4, 3, padding=1), nn.BatchNorm2d(4))
        self.body = nn.Sequential(
            nn.Conv2d(4, 4, (3, 2), (2, 1), (1, 2), (1, 2), groups=2, bias=False),
            nn.MaxPool2d(2),
            nn.GELU(),
            nn.Dropout2d(0.25),
            nn.Conv2d(4, 3, 2, padding=1, padding_mode="reflect"),
            nn.ConvTranspose2d(3, 2, 2, stride=2, padding=1),
            nn.Flatten(2),
        )
        self.rnn = nn.GRU(32, 5, batch_first=True)
        self.norm, self.twice, self.drop = nn.LayerNorm(5), nn.Linear(5, 5, bias=False), nn.Dropout(0.4)
        self.head = nn.Linear(5, classes)

    def forward(self, x):
        x = nn.functional.pad(self.body(self.stem(x)).flip(2), (2, -2), value=0.5)
        x = self.norm(self.rnn(x)[0][:, -1])
        return self.head(self.drop(self.twice(torch.tanh(self.twice(x)))))


def batch_norm(shape, classes):
    return nn.Sequential(nn.Linear(shape[0], 4), nn.BatchNorm1d(4), nn.Linear(4, classes))


class Lookup(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.table = nn.Embedding(9, classes)

    def forward(self, x):
        return self.table(x.abs().clamp(max=8).long()).sum(dim=1)
