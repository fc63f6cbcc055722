"""One edit of a data set, with its changes given by case id."""

from dataclasses import replace

from pytest_oloproof.datasets.editing import edit_dataset
from pytest_oloproof.model.case import Case


def edit(spec, folder, changes=None, added=(), removed=()):
    with edit_dataset(spec, folder) as dataset:
        cases = {case.id: case for case in dataset.cases}
        changed = [replace(cases.get(k, Case(id=k)), **v) for k, v in (changes or {}).items()]
        return tuple(dataset.save(changed, added, removed))
