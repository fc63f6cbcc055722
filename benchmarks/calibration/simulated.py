"""Scores, groups, replicates, gaps, quantiles and early stopping: seeded simulation."""

import zlib

import numpy as np
from common import PROMISED, heading, misses, percent, row
from populations import POPULATIONS
from scipy import stats

COLUMNS = "exact", "by case", "bootstrap", "normal"
PROMISING = "exact", "by case"
# With some 200 bounds under test, a sound method trips this in under one run of 50.
BEYOND_LUCK = 1e-4


def count_misses(population, units, bounds, truth, draws):
    """The misses of the worse bound. Every method sees the same draws."""
    random = np.random.default_rng([zlib.crc32(population.name.encode()), units])
    wrong = [misses(*bounds(*population.draw(random, units)), truth) for _ in range(draws)]
    return np.sum(wrong, axis=0).max()


def report(quick):
    draws = 300 if quick else 4000
    title = f"Simulated: the worse bound's error in percent, of {draws} draws"
    heading(f"{title} (bootstrap: {draws // 4})", "Population", "Units", *COLUMNS)
    for population in POPULATIONS:
        sizes = population.sizes[len(population.sizes) // 2 :][:1] if quick else population.sizes
        cells = {column: [] for column in COLUMNS}
        for column, (bounds, truth) in population.methods.items():
            tries = draws // 4 if column == "bootstrap" else draws
            for units in sizes:
                wrong = count_misses(population, units, bounds, truth, tries)
                cells[column].append(percent(wrong / tries))
                if column in PROMISING and stats.binom.sf(wrong - 1, tries, PROMISED) < BEYOND_LUCK:
                    yield f"{population.name}, {units} units, {column}: {wrong} of {tries}"
        row(population.name, *(" / ".join(map(str, cell)) for cell in (sizes, *cells.values())))
