"""Each release's checkpoints, replicated and sharded, resume as they did with its own code."""

import json
import shutil

import pytest
import torch

from tests.support.formats import checkpoints, revision_of, samples


@pytest.mark.parametrize("sample", samples("checkpoints"), ids=revision_of)
def test_training_goes_on_from_a_released_checkpoint(sample, tmp_path):
    folder = shutil.copytree(sample, tmp_path / "checkpoints")
    assert checkpoints.train(folder, 3) == json.loads((sample / "states.json").read_text())


def test_an_update_that_a_released_dump_holds_is_not_made_twice(tmp_path):
    folder = shutil.copytree(samples("checkpoints")[0], tmp_path / "checkpoints")
    saved = torch.load(folder / "step-2.pt")
    torch.save(saved | {"updates": 1}, folder / "step-2.pt")
    replicated, _ = checkpoints.train(folder, 3)
    first, last = replicated["first"], replicated["last"]
    assert last["model"]["weight"] == first["model"]["weight"]
    assert last["momentum"] == first["momentum"]
    assert last["epoch"] == first["epoch"] + 1
