"""
Single cells: map new cells onto a reference
============================================

A reference of annotated cells should name the cells of a new experiment, and show the
cell types that it lacks. We use 700 blood cells (10x Genomics, as shipped with scanpy),
which were captured in eight channels. The first four channels are the reference. We
remove its B cells, to see what happens to a type that it does not have. This
example needs the package ``scanpy``.
"""

import pandas as pd
import scanpy as sc

from sklearn_evitram import ClusterReport, EvidenceTransferClusterer

cells = sc.datasets.pbmc68k_reduced().raw.to_adata()
# The subtypes of T cells have few cells each, so we treat them as one type.
cell_types = (
    cells.obs["bulk_labels"].astype(str).replace(r"^CD[48]\+.*", "T", regex=True)
)
is_reference = cells.obs_names.str[-1].astype(int) <= 4
is_kept = ~is_reference | (cell_types != "CD19+ B")
cells, cell_types, is_reference = (
    v[is_kept] for v in (cells, cell_types, is_reference)
)

# %%
# Fit both batches together
# -------------------------
# ``cells.X`` is a sparse matrix of log-normalized counts. The evidence has two columns:
# the cell type, which only the reference has, and the batch, whose effect is removed.
# We ask for one cluster more than the reference has types.

evidence = pd.DataFrame({"type": cell_types.where(is_reference), "batch": is_reference})
model = EvidenceTransferClusterer(
    n_clusters=evidence["type"].nunique() + 1,
    evidence_roles={"type": "label", "batch": "nuisance"},
    random_state=0,
)
model.fit(cells.X, evidence=evidence)
pd.DataFrame(model.evidence_report_)[["source", "role", "kept", "reason"]]

# %%
# Name the new cells
# ------------------
# ``predict_label`` gives None for a cell that belongs to no type of the reference. The
# table compares its answers, in the columns, with the published types of the new cells.

answers = pd.Series(model.predict_label(cells.X, evidence=evidence), cells.obs_names)
pd.crosstab(cell_types[~is_reference], answers[~is_reference].fillna("(none)"))

# %%
# Identify the new cluster
# ------------------------
# The cluster without a label is described by its marker genes. CD79A, CD79B and MS4A1
# mark B cells.

description = model.describe_clusters(cells.X, feature_names=cells.var_names)
pd.DataFrame(description)[["size", "label", "summary"]]

# %%
# Hand in the result
# ------------------
# The report's ``write_html`` method saves it as one file.

ClusterReport(model, cells.X, feature_names=cells.var_names, title="Blood cells")
