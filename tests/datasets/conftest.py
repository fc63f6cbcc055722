import pytest

from pytest_oloproof.datasets.columns import DatasetSpec
from pytest_oloproof.datasets.loading import load_dataset


@pytest.fixture
def load(save):
    def load(name, content, **mapping):
        return load_dataset(DatasetSpec(path=name, **mapping), save(name, content).parent)

    return load
