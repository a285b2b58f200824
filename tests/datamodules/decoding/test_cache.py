import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from datamodules.decoding.cache import ImageCache
from datamodules.decoding.decoder import Decoder, decode_image, map_files
from datamodules.decoding.thumbnail import create_thumbnail
from datamodules.samples import Entry
from tests.helpers import save_image

ENTRIES = [Entry(f"{index}.bmp", "a") for index in range(6)]


@pytest.fixture
def cache(tmp_path):
    for seed, entry in enumerate(ENTRIES):
        save_image(tmp_path / entry.name, seed)
    return ImageCache(tmp_path, Decoder(8, 3))


@pytest.fixture
def decoded_names(monkeypatch):
    names = []

    def record_and_decode(function, paths, *arguments):
        names.extend(paths)
        return map_files(function, paths, *arguments)

    monkeypatch.setattr("datamodules.decoding.cache.map_files", record_and_decode)
    return names


def assert_cache_matches_files(cache):
    samples = cache.load(ENTRIES)
    expected = [decode_image(cache.root / entry.name, 8, 3) for entry in ENTRIES]
    np.testing.assert_array_equal(samples.images[samples.rows], expected)
    return samples


def test_only_changed_file_is_decoded_despite_same_size_and_mtime(cache, decoded_names):
    assert isinstance(assert_cache_matches_files(cache).images, np.memmap)
    file = cache.root / "2.bmp"
    original_stat = file.stat()
    os.utime(save_image(file, 99), ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert_cache_matches_files(cache)
    assert_cache_matches_files(cache)
    assert decoded_names[6:] == ["2.bmp"]


def test_stale_rows_are_bounded_and_open_memory_maps_stay_valid(cache):
    first = cache.load(ENTRIES)
    snapshot = np.array(first.images)
    for iteration in range(8):
        for entry in ENTRIES[:3]:
            save_image(cache.root / entry.name, [iteration, 7])
        assert len(assert_cache_matches_files(cache).images) <= 2 * len(ENTRIES)
    np.testing.assert_array_equal(first.images, snapshot)


@pytest.mark.parametrize("size", [100, 3 * 192 + 77])
def test_truncated_or_oversized_pixel_file_is_recovered(cache, size):
    cache.load(ENTRIES[:3])
    os.truncate(cache.pixels_file, size)
    assert_cache_matches_files(cache)


def test_interrupted_build_resumes(cache, decoded_names, monkeypatch):
    def decode_until_interrupt(function, paths, *arguments):
        yield from map_files(function, paths[:4], *arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("datamodules.decoding.cache.map_files", decode_until_interrupt)
        cache.load(ENTRIES)
    assert_cache_matches_files(cache)
    assert decoded_names == ["4.bmp", "5.bmp"]


def test_concurrent_builds_decode_once(cache, decoded_names):
    with ThreadPoolExecutor(4) as pool:
        list(
            pool.map(
                assert_cache_matches_files,
                [ImageCache(cache.root, cache.decoder) for _ in range(4)],
            )
        )
    assert len(decoded_names) == len(ENTRIES)


def test_thumbnails_do_not_depend_on_size_or_channels(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(30, 30, 3), dtype=np.uint8)
    image, entries = (
        Image.fromarray(noise).resize((500, 500)),
        [Entry("a.png", "a"), Entry("a.jpg", "a")],
    )
    for entry in entries:
        image.save(tmp_path / entry.name)
    small, large = (
        ImageCache(tmp_path, Decoder(size, channels, with_thumbnails=True)).load(entries)
        for size, channels in ((8, 1), (300, 3))
    )
    assert isinstance(small.thumbnails, np.memmap)
    np.testing.assert_array_equal(small.thumbnails, large.thumbnails)
    np.testing.assert_array_equal(small.thumbnails[0], create_thumbnail(image))
    np.testing.assert_array_equal(large.images[1], decode_image(tmp_path / "a.jpg", 300, 3))


@pytest.mark.parametrize("limit", [0, 2**20], ids=["streamed", "buffered"])
def test_file_digest_is_sha256_of_file(cache, limit, monkeypatch):
    monkeypatch.setattr("datamodules.decoding.cache.MAX_BUFFERED_BYTES", limit)
    contents = [(cache.root / entry.name).read_bytes() for entry in ENTRIES]
    expected = [hashlib.sha256(content).hexdigest()[:20] for content in contents]
    assert cache.load(ENTRIES).file_digests == expected
