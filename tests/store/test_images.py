from concurrent.futures import ThreadPoolExecutor

from offline_eval.media.images import Picture
from offline_eval.store.images import ImageStore


def test_threads_that_store_one_image_at_once_all_succeed(tmp_path):
    store, pictures = ImageStore(tmp_path), [Picture(png=bytes([n]) * 10**5) for n in range(20)]
    with ThreadPoolExecutor(8) as pool:
        names = set(pool.map(store.put, [picture for picture in pictures for _ in range(8)]))
    assert [store.get(picture.digest) for picture in pictures] == [p.png for p in pictures]
    assert {f"images/{path.name}" for path in (tmp_path / "images").iterdir()} == names
