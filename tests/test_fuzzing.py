from tests.fuzzing import fuzz


def test_damaged_files_give_a_result_or_a_clear_error():
    assert list(fuzz(3000)) == []
