import os
from pathlib import Path

import sklearn_evitram

project = "sklearn-evitram"
copyright = "the sklearn-evitram developers"
release = sklearn_evitram.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "_templates", "examples"]
templates_path = ["_templates"]
default_role = "literal"

autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "auto_examples",
    # The examples whose names do not start with "plot_" need the extra "examples".
    "filename_pattern": "." if os.environ.get("DOWNLOAD") else "plot_[^/]*$",
    "default_thumb_file": str(Path(__file__).parent / "images" / "cluster_report.png"),
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
    "abort_on_example_error": True,
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
toc_object_entries_show_parents = "hide"
html_theme_options = {"navbar_align": "left"}
