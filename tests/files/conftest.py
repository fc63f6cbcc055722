import pytest

from pytest_oloproof.suite.dataset import DatasetSpec, load_dataset


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def load(save):
    def load(name, content, **mapping):
        return load_dataset(DatasetSpec(path=name, **mapping), save(name, content).parent)

    return load
