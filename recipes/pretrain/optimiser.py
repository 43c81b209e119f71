"""An optimiser whose state is buffers, so that a checkpoint restores it in place and a CUDA graph can capture it."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from recipes.pretrain.layers import get_product_dtype

WEIGHT_DECAY = 0.03
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Bring the singular values of (batch, rows, columns) near 1, by five Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise_matrices(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    result = result.to(get_product_dtype(result.device))
    for _ in range(5):
        gram = result @ result.mT
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), result, beta=linear)
    return result.float()


class Optimiser(nn.Module):
    """Muon for the hidden weight matrices, and AdamW for every other parameter.

    Muon is from Jordan et al., "Muon: An optimizer for hidden layers in neural networks". Its updates are scaled to
    the size of AdamW's, so both take one learning rate. torch.optim.Muon is neither batched nor capturable.
    """

    def __init__(self, module: nn.Module, momentum: float, max_gradient_norm: float) -> None:
        super().__init__()
        self.momentum = momentum
        self.max_gradient_norm = max_gradient_norm
        self.optimised_parameters = list(module.parameters())
        self.matrix_indices = defaultdict(list)  # by shape
        self.adam_indices = []
        for index, (name, parameter) in enumerate(module.named_parameters()):
            if name.endswith(("input.weight", "hidden.weight", "expansion.weight", "projection.weight")):
                self.matrix_indices[parameter.shape].append(index)
            else:
                self.adam_indices.append(index)
                self.register_buffer(f"first_moment_{index}", torch.zeros_like(parameter))
                self.register_buffer(f"second_moment_{index}", torch.zeros_like(parameter))
                self.register_buffer(f"step_{index}", torch.zeros(()))
        for shape, indices in self.matrix_indices.items():
            self.register_buffer(f"momentum_{indices[0]}", torch.zeros(len(indices), *shape))

    def compute_gradients(self, loss: Tensor, *, retain_graph: bool = False) -> Sequence[Tensor]:
        """Return the clipped gradients of `loss`. They are all zero if any value is not finite."""
        gradients = torch.autograd.grad(loss, self.optimised_parameters, retain_graph=retain_graph)
        flat = nn.utils.parameters_to_vector([gradient.contiguous() for gradient in gradients])
        flat = (flat * (self.max_gradient_norm / (flat.norm() + 1e-12)).clamp(max=1)).nan_to_num(0, 0, 0)
        parts = flat.split([gradient.numel() for gradient in gradients])
        return [part.view(gradient.shape) for part, gradient in zip(parts, gradients, strict=True)]

    @torch.no_grad()
    def apply_gradients(self, gradients: Sequence[Tensor], learning_rate: Tensor) -> None:
        """Update the parameters. `learning_rate` is a scalar on their device."""
        for shape, indices in self.matrix_indices.items():
            stacked = torch.stack([gradients[index] for index in indices])
            momentum = self.get_buffer(f"momentum_{indices[0]}").lerp_(stacked, 1 - self.momentum)
            updates = 0.2 * max(shape) ** 0.5 * orthogonalise_matrices(stacked.lerp(momentum, self.momentum))
            matrices = [self.optimised_parameters[index] for index in indices]
            updates = learning_rate * (updates + WEIGHT_DECAY * torch.stack(matrices))
            torch._foreach_sub_(matrices, list(updates.contiguous()))
        adamw(
            [self.optimised_parameters[index] for index in self.adam_indices],
            [gradients[index] for index in self.adam_indices],
            [self.get_buffer(f"first_moment_{index}") for index in self.adam_indices],
            [self.get_buffer(f"second_moment_{index}") for index in self.adam_indices],
            [],
            [self.get_buffer(f"step_{index}") for index in self.adam_indices],
            fused=True,
            capturable=learning_rate.is_cuda,
            amsgrad=False,
            beta1=min(self.momentum, 0.9),
            beta2=0.99,
            lr=learning_rate,
            weight_decay=0.01,
            eps=1e-8,
            maximize=False,
        )
