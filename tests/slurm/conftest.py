import pytest

from tests.support.slurm import Slurm


@pytest.fixture
def slurm():
    with Slurm() as cluster:
        yield cluster
