import palm
from palm.data.similar_warnings import merge_similar
from tests import tiny


def test_nine_labels_that_only_dev_has_give_one_warning(tmp_path):
    rows = [row | {"mood": f"new{at % 9}"} for at, row in enumerate(tiny.rows(10, seed=1))]
    job = tiny.job(tmp_path)
    job["tasks"]["reviews"]["dev"] = rows
    [warning] = [warning for warning in palm.check(job)["warnings"] if "lacks" in warning]
    assert "'new0': 2 (first at row 1). And 8 more like it: 'new1': 1 (first at row 2); " in warning
    assert warning.endswith("'new8': 1 (first at row 9)")


def test_only_files_counts_and_quoted_names_may_differ():
    warnings = [
        "C:\\a.csv: blank rows skipped: 1,200 (first at line 4)",
        "Head 'a' can't be scored.",
        "b.csv: rows cut to 8 tokens: 1 (first at line 2)",
        "b.csv: blank rows skipped: 3 (first at line 9)",
        "Head \"b's\" can't be scored.",
        "Head 'a' can't be scored.",
    ]
    assert merge_similar(warnings) == [
        f"{warnings[0]}. And 1 more like it: b.csv: 3 (first at line 9)",
        "Head 'a' can't be scored. And 1 more like it: \"b's\"",
        warnings[2],
    ]


def test_a_long_list_is_cut_but_counted():
    [warning] = merge_similar(f"Head '{number}' is idle." for number in range(500))
    assert "And 499 more like it: '1'; " in warning and warning.endswith("'10'; ...")
