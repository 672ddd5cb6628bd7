from clusterd.access.watched import OptionalFile


def test_a_folder_that_cannot_be_entered_is_a_problem_and_a_missing_one_is_not(tmp_path):
    folder, causes = tmp_path / "site", []
    file = OptionalFile(folder / "rules", int, lambda _, cause: causes.append(cause))
    file.refresh()
    assert (file.value, causes) == (None, [])

    folder.symlink_to(folder)  # unlike a folder's mode, a loop stops root too
    file.refresh()
    [cause] = causes
    assert f"cannot read {folder / 'rules'}" in cause

    folder.unlink()
    file.refresh()
    assert (file.value, causes) == (None, [cause, ""])
