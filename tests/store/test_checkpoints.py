"""Each release's checkpoints, replicated and sharded, resume as they did with its own code."""

import json
import shutil

import pytest

from tests.support.formats import checkpoints, revision_of, samples


@pytest.mark.parametrize("sample", samples("checkpoints"), ids=revision_of)
def test_training_goes_on_from_a_released_checkpoint(sample, tmp_path):
    folder = shutil.copytree(sample, tmp_path / "checkpoints")
    assert checkpoints.train(folder, 3) == json.loads((sample / "states.json").read_text())
