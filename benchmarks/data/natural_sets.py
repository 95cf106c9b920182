"""The sets with natural evidence, as the arrays of `natural_evidence.npz`."""

from zipfile import ZipFile

import numpy as np
import pandas as pd
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize, scale

from sklearn_evitram._utils.arrays import sample_rows

from . import tables
from .download import GITHUB, UCI, download_file, embed_texts

MAX_ROW_COUNT = 4000
CLINC150_ROWS_PER_INTENT = 15
REUTERS_TOPIC_COUNT, REUTERS_COMPONENT_COUNT = 10, 64


def make_arrays(name, X, y, **evidence):
    """Encode `y` and each source in sorted order, with -1 for a missing value."""
    columns = {"y": y} | {f"evidence/{key}": value for key, value in evidence.items()}
    return {f"{name}/X": np.asarray(X, dtype=np.float32)} | {
        f"{name}/{key}": pd.factorize(column, sort=True)[0]
        for key, column in columns.items()
    }


def sample_table(table):
    return table.iloc[sample_rows(len(table), MAX_ROW_COUNT, seed=0)]


def build_penguins():
    table = tables.build_penguins_table()
    measurements = table.filter(regex="_(mm|g)$").dropna()
    table = table.loc[measurements.index]
    evidence = table[["island", "sex", "year"]]
    return make_arrays("penguins", scale(measurements), table.species, **evidence)


def build_anuran():
    path = download_file(f"{UCI}/00406/Anuran%20Calls%20(MFCCs).zip")
    with ZipFile(path) as archive, archive.open("Frogs_MFCCs.csv") as file:
        table = sample_table(pd.read_csv(file))
    evidence = {"family": table.Family, "recording": table.RecordID}
    return make_arrays("anuran", table.filter(like="MFCCs"), table.Species, **evidence)


def build_clinc150():
    table = tables.build_clinc150_table().query("split == 'test'")
    table = table.groupby("y").head(CLINC150_ROWS_PER_INTENT)
    return make_arrays(
        "clinc150", embed_texts(table.text), table.y, domain=table.domain
    )


def build_hwu64():
    prefix = f"{GITHUB}/jianguoz/Few-Shot-Intent-Detection/HEAD/Datasets/HWU64/test"
    texts, intents = (
        pd.Series(download_file(f"{prefix}/{name}").read_text("utf-8").splitlines())
        for name in ("seq.in", "label")
    )
    scenario = intents.str.split("_").str[0]
    return make_arrays("hwu64", embed_texts(texts), intents, scenario=scenario)


def build_reuters21578():
    """Sample the stories with one topic, among the most frequent, and one place."""
    table = tables.build_reuters21578_table()
    table = table[(table.topics.str.len() == 1) & (table.text.str.len() > 0)]
    topic = table.topics.str[0]
    table = table[topic.isin(topic.value_counts().index[:REUTERS_TOPIC_COUNT])]
    table = sample_table(table[table.places.str.len() <= 1])
    vectorizer = TfidfVectorizer(stop_words="english", sublinear_tf=True)
    terms = vectorizer.fit_transform(table.title + " " + table.text)
    X = TruncatedSVD(REUTERS_COMPONENT_COUNT, random_state=0).fit_transform(terms)
    topic, place = table.topics.str[0], table.places.str[0]
    return make_arrays("reuters21578", normalize(X), topic, place=place)
