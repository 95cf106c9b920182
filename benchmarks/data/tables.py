"""The raw tables and the clustering battery."""

import gzip
import html
import json
import re
import tarfile
from itertools import product

import numpy as np
import pandas as pd

from .download import GITHUB, UCI, download_file

LEAGUES = ["bundesliga", "la-liga", "ligue-1", "premier-league", "serie-a"]
SEASON_START_YEARS = range(1993, 2026)
FOOTBALL_COLUMNS = {
    "Date": "date",
    "HomeTeam": "home",
    "AwayTeam": "away",
    "FTHG": "home_goals",
    "FTAG": "away_goals",
}
BATTERY_SETS = {
    "fcps": "atom chainlink engytime hepta lsun target tetra twodiamonds wingnut",
    "graves": "dense fuzzyx line parabolic ring ring_noisy ring_outliers zigzag "
    "zigzag_noisy zigzag_outliers",
    "other": "chameleon_t4_8k chameleon_t5_8k chameleon_t7_10k chameleon_t8_8k hdbscan "
    "iris iris5 square",
    "sipu": "a1 a2 a3 aggregation compound d31 flame jain pathbased r15 s1 s2 s3 s4 "
    "spiral unbalance",
    "uci": "ecoli glass ionosphere sonar statlog wdbc wine yeast",
    "wut": "circles cross graph isolation labirynth mk1 mk2 mk3 mk4 olympic smile "
    "stripes trajectories trapped_lovers twosplashes windows x1 x2 x3 z1 z2 z3",
}


def build_penguins_table():
    url = f"{GITHUB}/allisonhorst/palmerpenguins/main/inst/extdata/penguins.csv"
    return pd.read_csv(download_file(url))


def build_clinc150_table():
    splits, domains = (
        json.loads(download_file(f"{GITHUB}/clinc/oos-eval/master/{path}").read_bytes())
        for path in ("data/data_full.json", "data/domains.json")
    )
    domain_of = {intent: name for name in domains for intent in domains[name]}
    rows = [
        (text, intent, domain_of[intent], split)
        for split in ("train", "val", "test")
        for text, intent in splits[split]
    ]
    return pd.DataFrame(rows, columns=["text", "y", "domain", "split"])


def build_reuters21578_table():
    path = download_file(f"{UCI}/reuters21578-mld/reuters21578.tar.gz")
    with tarfile.open(path) as archive:
        names = sorted(name for name in archive.getnames() if name.endswith(".sgm"))
        sgml = b"".join(archive.extractfile(name).read() for name in names)
    stories = find_elements(sgml.decode("latin-1"), "REUTERS")
    return pd.DataFrame([parse_story(story) for story in stories])


def parse_story(story):
    row = {
        column: html.unescape("".join(find_elements(story, tag)))
        for column, tag in [("title", "TITLE"), ("text", "BODY")]
    }
    for column in ("topics", "places", "orgs"):
        row[column] = find_elements("".join(find_elements(story, column.upper())), "D")
    return row


def find_elements(sgml, tag):
    return re.findall(rf"<{tag}(?: [^>]*)?>(.*?)</{tag}>", sgml, flags=re.DOTALL)


def build_football_table():
    """Return the seasons in which each team hosted every other team once."""
    seasons = []
    for league, year in product(LEAGUES, SEASON_START_YEARS):
        start, end = f"{year % 100:02}", f"{(year + 1) % 100:02}"
        path = f"datasets/football-datasets/main/datasets/{league}/season-{start}{end}"
        matches = pd.read_csv(download_file(f"{GITHUB}/{path}.csv"))
        matches = matches[list(FOOTBALL_COLUMNS)].dropna()
        matches = matches.rename(columns=FOOTBALL_COLUMNS)
        team_count = matches.home.nunique()
        if len(matches) == team_count * (team_count - 1):
            is_iso = matches.date.str.contains("-").all()
            dates = pd.to_datetime(matches.date, format="mixed", dayfirst=not is_iso)
            matches = matches.assign(league=league, season=f"{year}-{end}", date=dates)
            seasons.append(matches.sort_values("date", kind="stable"))
    table = pd.concat(seasons).astype({"home_goals": int, "away_goals": int})
    return table[["league", "season", *FOOTBALL_COLUMNS.values()]]


def build_clustering_battery():
    arrays = {}
    for battery, names in BATTERY_SETS.items():
        for name in names.split():
            prefix = f"{GITHUB}/gagolews/clustering-data-v1/v1.1.0/{battery}/{name}"
            X, y = (read_matrix(f"{prefix}.{part}.gz") for part in ("data", "labels0"))
            arrays[f"{battery}_{name}/X"] = X
            arrays[f"{battery}_{name}/y"] = y.astype(int) - 1  # The noise label is 0.
    return arrays


def read_matrix(url):
    with gzip.open(download_file(url)) as file:
        return np.loadtxt(file)
