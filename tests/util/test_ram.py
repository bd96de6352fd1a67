import psutil
import pytest

from offline_eval.util import memory


@pytest.mark.parametrize(
    "files, total, free",
    [
        ({"memory.max": "1000\n", "memory.stat": "anon 300\nfile 650\n"}, 1000, 700),
        ({"memory/memory.limit_in_bytes": "900", "memory/memory.stat": "total_rss 950"}, 900, 0),
    ],
)
def test_a_container_s_limit_holds_and_cached_files_count_as_free(
    tmp_path, monkeypatch, files, total, free
):
    monkeypatch.setattr(memory, "CGROUP", tmp_path)
    (tmp_path / "memory").mkdir()
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.total_ram() == psutil.virtual_memory().total
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert memory.total_ram() == total
    assert memory.free_ram() == free
