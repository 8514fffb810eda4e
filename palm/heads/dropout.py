"""A head's dropout, on the same kernels as the backbone."""

from palm.kernels import Kernels
from palm.runtime import Tensor, nn, paddle


class Dropout(nn.Dropout):
    """Paddle's own takes longer on a CPU than all the rest of a tag head."""

    kernels: Kernels | None = None

    def forward(self, vectors: Tensor) -> Tensor:
        active = self.training and 0 < self.p < 1 and paddle.in_dynamic_mode()
        if active and self.kernels and vectors.dtype == paddle.float32 and vectors.ndim > 1:
            return self.kernels.dropout(vectors, self.p)
        return super().forward(vectors)
