from mjx_gauge.formatting import align_columns

ROWS = [["name", "value", "note"], ["a", "1", ""]]


def test_only_the_first_column_is_left_aligned_by_default():
    assert align_columns(ROWS) == "name  value  note\na         1"


def test_all_columns_can_be_left_aligned():
    assert align_columns(ROWS, left_column_count=None) == "name  value  note\na     1"
