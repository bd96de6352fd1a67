import pytest

from offline_eval.util.spool import Spool


def test_a_spool_behaves_as_a_list_does():
    spool, items = Spool(), ["a", {"b": "\ud800"}, b"c" * 10**5, None]
    for number, item in enumerate(items):
        spool.append(item)
        assert spool[number] == item
    spool[1] = items[1] = "longer than before" * 9
    assert list(spool) == items
    assert spool[1:99] == items[1:]
    assert spool[-2] == items[-2]
    with pytest.raises(IndexError):
        spool[4]
