"""Extract the latent features of a user's own torch module."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.utils import check_array, gen_batches

from ._state import isolate_torch_state

BATCH_SIZE = 1024


@isolate_torch_state()
@torch.no_grad()
def extract_module_features(module: torch.nn.Module, X: Any) -> np.ndarray:
    """Run `module.encode`, else `module.encoder`, else the module, on the rows of X."""
    X = check_array(X, accept_sparse="csr", allow_nd=True, input_name="X")
    # A copy, so that the user's module stays in whichever mode it was.
    module = deepcopy(module).eval()
    encode: Any = getattr(module, "encode", getattr(module, "encoder", module))
    parameter = next(module.parameters(), torch.empty(0))
    takes_tokens = any(isinstance(m, torch.nn.Embedding) for m in module.modules())
    dtype = None if takes_tokens and X.dtype.kind == "i" else parameter.dtype
    chunks = []
    for rows in gen_batches(X.shape[0], BATCH_SIZE):
        batch = np.array(X[rows].toarray() if sparse.issparse(X) else X[rows])
        try:
            features = encode(torch.from_numpy(batch).to(parameter.device, dtype))
        except RuntimeError as error:
            raise ValueError(
                f"{type(module).__name__} cannot encode X of shape {X.shape}: {error}"
            ) from error
        if not isinstance(features, torch.Tensor):
            raise ValueError(
                f"{type(module).__name__} returns a {type(features).__name__}. Give it "
                "an encode method that returns the latent features as one tensor."
            )
        precision = torch.promote_types(features.dtype, torch.float32)
        chunks.append(features.reshape(len(batch), -1).to("cpu", precision).numpy())
    return np.concatenate(chunks)
