"""The groups of fitted constants, which `fit_constants` refits.

A group is a module of this package with three functions:

`measure_cases(data_set, seed)`
    Return a list of training cases from one DataSet, each a dict of JSON values.
`fit_constants(cases)`
    Return a dict of constants from a DataFrame of cases, with the added columns "set"
    and "seed". The values are numbers, strings, arrays, and lists or dicts of them.
`score_cases(constants, cases)`
    Return a DataFrame of scores with the index of `cases`. Rows are averaged, and NaN
    is skipped.

`COLLECTIONS` in the module selects other collections than corpus, suite and natural.
The constants of the module NAME become the dict `NAME.upper()` in
`sklearn_evitram/_constants.py`.
"""
