"""Each public data set, from a small synthetic copy on a loopback server."""

import gzip
import hashlib
import os
import pickle
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from datamodules import cifar10
from datamodules.catalog import DATA_MODULES
from datamodules.errors import DataError
from tests.helpers import create_photos, get_names_by_split, load_data, save_image

PIXELS = np.random.default_rng(0).integers(256, size=(6, 20, 3072), dtype=np.uint8)


@pytest.fixture
def serve_data_set(tmp_path, monkeypatch):
    """Yield a function that redirects a data set's URLs to the files in `tmp_path / "served"`."""
    (served := tmp_path / "served").mkdir()
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)
    )
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def redirect_remotes(kind):
        source, remotes = DATA_MODULES[kind].source, []
        for remote in source.remotes:
            file = served / remote.name
            md5 = hashlib.md5(file.read_bytes()).hexdigest() if file.exists() else None
            url = f"http://127.0.0.1:{server.server_port}/{remote.name}"
            remotes.append(replace(remote, url=url, md5=md5))
        monkeypatch.setattr(DATA_MODULES[kind], "source", replace(source, remotes=remotes))
        return served

    yield redirect_remotes
    server.shutdown()
    server.server_close()


def write_fashion_files(directory, compress=gzip.compress, suffix=".gz"):
    for prefix, pixels in (("train", PIXELS[0]), ("t10k", PIXELS[1])):
        images = np.array([2051, 20, 28, 28], ">i4").tobytes() + pixels[:, :784].tobytes()
        labels = np.array([2049, 20], ">i4").tobytes() + bytes(range(10)) * 2
        (directory / f"{prefix}-images-idx3-ubyte{suffix}").write_bytes(compress(images))
        (directory / f"{prefix}-labels-idx1-ubyte{suffix}").write_bytes(compress(labels))


def test_bundled_sample_is_stratified():
    data = load_data(None, "fashion_sample", image_size=None, channels=1, val_size=1000)
    counts = {split: set(np.bincount(data.labels[rows])) for split, rows in data.splits.items()}
    assert counts == {"train": {500}, "val": {100}, "test": {100}}


@pytest.mark.parametrize("location", ["download", "gzipped", "plain"])
def test_fashion_mnist_reads_idx_files(tmp_path, serve_data_set, location):
    write_fashion_files(tmp_path / "served", *((bytes, "") if location == "plain" else ()))
    serve_data_set("fashion_mnist")
    data = load_data(
        None if location == "download" else tmp_path, "fashion_mnist", image_size=28, channels=1
    )
    test_indices = data.splits["test"]
    np.testing.assert_array_equal(
        data.samples.images[test_indices].reshape(20, -1), PIXELS[1, :, :784]
    )
    assert data.classes[data.labels[test_indices[9]]] == "Ankle boot"


def test_use_given_test_false_excludes_official_test_set(tmp_path):
    write_fashion_files(tmp_path)
    data = load_data(tmp_path, "fashion_mnist", use_given_test=False, val_size=0, test_size=0.5)
    assert all(name.startswith("train/") for name in get_names_by_split(data)["test"])


def test_missing_or_damaged_files_raise(tmp_path, serve_data_set):
    served = serve_data_set("fashion_mnist")
    with pytest.raises(DataError, match=r"Download http://127.* manually to .*home"):
        load_data(None, "fashion_mnist")
    with pytest.raises(DataError, match="does not contain fashion_mnist"):
        load_data(served, "fashion_mnist")
    write_fashion_files(served)
    serve_data_set("fashion_mnist")
    os.truncate(served / "t10k-images-idx3-ubyte.gz", 999)
    for root in (None, served):
        with pytest.raises(DataError, match="damaged"):
            load_data(root, "fashion_mnist")
    write_fashion_files(served, partial(gzip.compress, mtime=0))
    serve_data_set("fashion_mnist")
    assert len(load_data(None, "fashion_mnist").labels) == 40


def test_cifar10_reads_official_archive(tmp_path, serve_data_set):
    (directory := tmp_path / "build/cifar-10-batches-py").mkdir(parents=True)
    for name, pixels in zip(cifar10.BATCH_SPLITS, PIXELS, strict=True):
        (directory / name).write_bytes(
            pickle.dumps({"data": pixels, "labels": [*range(10)] * 2}, 3)
        )
    archive = shutil.make_archive(tmp_path / "served/cifar-10-python", "gztar", directory.parent)
    serve_data_set("cifar10")
    for root in (archive, None, directory.parent):
        data = load_data(root, "cifar10", image_size=32, val_size=0.2)
        assert [len(rows) for rows in data.splits.values()] == [80, 20, 20]
        green = data.samples.images[data.splits["test"][0], :, :, 1]
        np.testing.assert_array_equal(green.ravel(), PIXELS[5, 0, 1024:2048])
    (directory / "test_batch").write_bytes(pickle.dumps({"data": Path("anything"), "labels": []}))
    with pytest.raises(DataError, match="test_batch is missing or damaged"):
        load_data(directory, "cifar10")


def test_cifar10_reads_class_directories(tmp_path):
    for seed, split in enumerate(("train", "test")):
        create_photos(tmp_path / "cifar" / split, 5, cifar10.CLASSES[:3], seed)
    assert len(load_data(tmp_path, "cifar10").splits["test"]) == 15


def test_caltech101_reads_nested_archive_without_background_class(tmp_path, serve_data_set):
    for seed, (class_index, number) in enumerate(np.ndindex(3, 10)):
        directory = ("airplanes", "BACKGROUND_Google", "Faces")[class_index]
        save_image(tmp_path / f"inner/101_ObjectCategories/{directory}/image_{number:04}.jpg", seed)
    shutil.make_archive(
        tmp_path / "outer/caltech-101/101_ObjectCategories", "gztar", tmp_path / "inner"
    )
    shutil.make_archive(tmp_path / "served/caltech-101", "zip", tmp_path / "outer")
    served = serve_data_set("caltech101")
    assert load_data(None, "caltech101").classes == ["Faces", "airplanes"]
    shutil.rmtree(served)
    assert len(load_data(None, "caltech101", per_class=5).splits["train"]) == 6
    with pytest.raises(DataError, match="Did you mean 'Faces'"):
        load_data(None, "caltech101", classes=["faces", "airplanes"])


def test_fruits360_holds_out_consecutive_frames(tmp_path, serve_data_set):
    for class_index, name in enumerate(("Apple Braeburn", "Apple Red Yellow 1")):
        for frame in range(100):
            split = "Training" if frame < 96 else "Test"
            save_image(
                tmp_path / f"zip/master/{split}/{name}/r_{frame}_100.jpg", [class_index, frame]
            )
    shutil.make_archive(tmp_path / "served/master", "zip", tmp_path / "zip")
    serve_data_set("fruits360")
    data = load_data(None, "fruits360", val_size=0.25, test_per_class=3)
    assert data.classes == ["Apple Braeburn", "Apple Red Yellow"] and len(data.splits["test"]) == 6
    frames = [
        int(name.split("_")[1]) for name in get_names_by_split(data)["val"] if "Braeburn" in name
    ]
    assert len(frames) == max(frames) - min(frames) + 1 == 24

    # An archive at data.root takes precedence over another release in the cache.
    (tmp_path / "zip/master/Training/Apple Braeburn/r_0_100.jpg").unlink()
    archive = shutil.make_archive(tmp_path / "older", "zip", tmp_path / "zip")
    (tmp_path / "served/master.zip").unlink()
    serve_data_set("fruits360")  # Without a checksum, like the official URL.
    assert [len(load_data(root, "fruits360").labels) for root in (archive, None)] == [199, 200]


def test_corel_labels_follow_file_numbers(tmp_path, serve_data_set):
    for number in (*range(100, 200), *range(400, 500), 999):
        save_image(tmp_path / f"zip/image.orig/{number}.jpg", number)
    shutil.make_archive(tmp_path / "served/test1", "zip", tmp_path / "zip")
    serve_data_set("corel")
    data = load_data(None, "corel", classes=["beach", "dinosaurs"], val_size=0, test_size=0.7)
    assert np.bincount(data.labels[data.splits["train"]]).tolist() == [30, 30]
    assert data.samples.entries[-1][:2] == ("499.jpg", "dinosaurs")
