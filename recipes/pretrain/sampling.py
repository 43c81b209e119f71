"""Random parameters for a batch, drawn on its device. Each has the shape (batch, 1, 1) unless stated otherwise."""

import torch
from torch import Tensor
from torch.nn import functional


def draw_uniform(batch: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    return low + (high - low) * torch.rand(len(batch), 1, 1, device=batch.device)


def draw_mask(batch: Tensor, probability: float) -> Tensor:
    return draw_uniform(batch) < probability


def draw_curve(batch: Tensor, point_count: int, length: int) -> Tensor:
    """Return (batch, 1, length): `point_count` standard normal values, interpolated linearly."""
    points = torch.randn(len(batch), 1, point_count, device=batch.device)
    return functional.interpolate(points, length, mode="linear", align_corners=True)
