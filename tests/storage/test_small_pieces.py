"""Small pieces, such as frame tables, which share their visits to the cache's lock."""

from streamvid.storage.cache import Cache, key_of


def test_small_pieces_are_kept_and_counted_towards_the_limit(tmp_path):
    cache = Cache(tmp_path, 1 << 28)
    pieces = {key_of(number): bytes([number]) * 10_000 for number in range(60)}
    for key, piece in pieces.items():
        cache.put(key, piece)
    assert {key: cache.get(key) for key in pieces} == pieces
    on_disk = sum(path.stat().st_size for path in tmp_path.rglob("*.piece"))
    assert on_disk == 600_000 <= int((tmp_path / "bytes").read_text()) < 800_000
