"""Cached downloads, and the pretrained encoders that some sets need."""

import hashlib
from pathlib import Path
from urllib.request import urlopen

import numpy as np
from sklearn.datasets import get_data_home
from sklearn.utils import gen_batches

GITHUB = "https://raw.githubusercontent.com"
UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
TIMEOUT_SECONDS = 60
TEXT_MODEL, MAX_TOKEN_COUNT = "sentence-transformers/all-MiniLM-L6-v2", 128
IMAGE_MODEL, IMAGE_SIZE, IMAGE_BATCH_SIZE = "resnet18.a1_in1k", 128, 128


def download_file(url):
    """Return the path of a copy of `url` in scikit-learn's data directory."""
    name = hashlib.sha256(url.encode()).hexdigest()
    path = Path(get_data_home()) / "sklearn_evitram" / name
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        partial_path = path.with_suffix(".partial")
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            partial_path.write_bytes(response.read())
        partial_path.replace(path)
    return path


def embed_texts(texts):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(TEXT_MODEL)
    model.max_seq_length = MAX_TOKEN_COUNT
    return model.encode(list(texts)).astype(np.float16)


def embed_images(images):
    """Return pooled features of (n_images, 3, height, width) pixels from 0 to 255."""
    import timm
    import torch

    model = timm.create_model(IMAGE_MODEL, pretrained=True, num_classes=0).eval()
    mean, std = (
        torch.tensor(model.pretrained_cfg[key])[:, None, None]
        for key in ("mean", "std")
    )
    features = []
    with torch.inference_mode():
        for batch in gen_batches(len(images), IMAGE_BATCH_SIZE):
            pixels = torch.tensor(images[batch], dtype=torch.float32) / 255
            pixels = torch.nn.functional.interpolate(pixels, IMAGE_SIZE, mode="bicubic")
            features.append(model((pixels - mean) / std).numpy())
    return np.concatenate(features).astype(np.float16)
