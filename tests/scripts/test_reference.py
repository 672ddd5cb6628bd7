import pytest

from clusterd.settings.model import NAMES
from scripts import write_reference as reference


@pytest.mark.parametrize("page", reference.PAGES)
def test_the_page_is_fresh(page):
    written = (reference.FOLDER / page).read_text("utf-8")
    assert written == reference.refreshed(page), "run `make docs`"


def test_every_setting_is_explained():
    explained = [name for section in reference.meanings().values() for name in section]
    assert sorted(explained) == sorted(NAMES), "see clusterd/settings/meanings.toml"
