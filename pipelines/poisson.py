"""An exact solver for the screened Poisson equation on a pixel grid."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

FlatIndices = NDArray[np.intp]


def solve_screened_poisson(
    values: Tensor, data_weight: Tensor, edge_weight: Callable[[FlatIndices, FlatIndices], NDArray[Any]]
) -> Tensor:
    """Minimize the weighted squared distances of each pixel to `values` and to its four neighbors.

    `edge_weight` receives the flat indices of all pairs of neighbors.
    """
    from scipy import sparse  # A slow import that most jobs do not need.

    diagonal = data_weight.flatten().cpu().double().numpy()
    indices = np.arange(len(diagonal)).reshape(data_weight.shape[-2:])
    first, second = (np.append(indices[part], indices[:, part]) for part in (slice(-1), slice(1, None)))
    edges = sparse.coo_array((edge_weight(first, second).astype(float), (first, second)), [len(diagonal)] * 2)
    system = (sparse.csgraph.laplacian(edges + edges.T) + sparse.diags_array(diagonal)).tocsc()
    solution = sparse.linalg.spsolve(system, diagonal[:, None] * values[0].flatten(1).T.cpu().numpy(), "MMD_AT_PLUS_A")
    return torch.from_numpy(solution.T).reshape(values.shape).to(values)
