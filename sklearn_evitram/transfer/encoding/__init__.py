"""Map X to components and latent features, and remove nuisances."""

from ._alignment import MIN_NEW_LEVEL_ROW_COUNT
from ._encoder import (
    Encoder,
    EncoderState,
    Encoding,
    Training,
    find_outliers,
    get_precision,
    get_raw_rows,
    make_encoder_state,
    standardize_latent,
    train_encoder,
)
from ._level_covariance import compute_covariance_similarity
from ._metric import (
    Metric,
    add_latent_features,
    apply_metric,
    compute_whitening,
    make_local_metric,
    make_metric,
    make_outcome_metric,
    make_partial_metric,
    make_plain_metric,
)
from ._nuisance import (
    MAX_NUISANCE_ROW_COUNT,
    NuisanceModel,
    add_new_levels,
    compute_offsets,
    fit_nuisance_model,
    measure_mixing,
)
from ._pca import fit_projection
from ._sampling import (
    MAX_DISTANT_ROW_COUNT,
    add_rare_categories,
    find_distant_rows,
    fit_bulk,
)

__all__ = [
    "MAX_DISTANT_ROW_COUNT",
    "MAX_NUISANCE_ROW_COUNT",
    "MIN_NEW_LEVEL_ROW_COUNT",
    "Encoder",
    "EncoderState",
    "Encoding",
    "Metric",
    "NuisanceModel",
    "Training",
    "add_latent_features",
    "add_new_levels",
    "add_rare_categories",
    "apply_metric",
    "compute_covariance_similarity",
    "compute_offsets",
    "compute_whitening",
    "find_distant_rows",
    "find_outliers",
    "fit_bulk",
    "fit_nuisance_model",
    "fit_projection",
    "get_precision",
    "get_raw_rows",
    "make_encoder_state",
    "make_local_metric",
    "make_metric",
    "make_outcome_metric",
    "make_partial_metric",
    "make_plain_metric",
    "measure_mixing",
    "standardize_latent",
    "train_encoder",
]
