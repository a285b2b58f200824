from importlib.resources import files

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from datamodules.decoding.thumbnail import create_thumbnail
from datamodules.samples import Entry, Samples, hash_pixels
from datamodules.splitting.groups import assign_groups, find_duplicate_groups
from datamodules.splitting.near_duplicates import neighbors
from datamodules.splitting.near_duplicates.descriptors import compute_descriptors
from datamodules.splitting.near_duplicates.planes import ORIENTATION_COUNT
from tests.pictures import EDITS, create_picture


def build_samples(images, labels=None, names=None):
    """By default the names are in an order that reveals nothing, and the labels alternate."""
    thumbnails = np.stack([create_thumbnail(image) for image in images])
    digests = [hash_pixels(np.asarray(image)) for image in images]
    labels = labels or [index % 2 for index in range(len(images))]
    entries = [
        Entry(name, str(label)) for name, label in zip(names or digests, labels, strict=True)
    ]
    return Samples(entries, thumbnails, np.arange(len(images)), digests, thumbnails=thumbnails)


def find_partition(samples):
    groups = find_duplicate_groups(samples, True)
    return sorted(np.flatnonzero(groups == group).tolist() for group in set(groups))


def create_frames(seed, count):
    """A camera that pans over a scene, so that the last frame shares nothing with the first."""
    scene = create_picture(seed, 240)
    return [scene.crop((3 * index, 20, 3 * index + 96, 116)) for index in range(count)]


@pytest.mark.parametrize("edit", EDITS)
def test_each_edit_is_grouped_with_its_source_alone(edit):
    sources = [create_picture(seed) for seed in range(10)]
    samples = build_samples(sources + [EDITS[edit](image) for image in sources])
    assert find_partition(samples) == [[index, index + 10] for index in range(10)]


def test_more_copies_than_neighbors_form_one_group():
    source = create_picture(0)
    copies = [EDITS[a](EDITS[b](source)) for a in EDITS for b in ("mirrored", "brightened")]
    others = [create_picture(seed) for seed in range(1, 21)]
    assert find_partition(build_samples(copies + others, [0] * 30 + [1] * 6))[:2] == [
        list(range(16)),
        [16],
    ]


@pytest.mark.parametrize("has_ordered_names", [False, True])
def test_video_frames_form_one_group_per_clip(has_ordered_names):
    frames = [frame for seed in range(4) for frame in create_frames(seed, 30)]
    names = [f"frame{index}.jpg" for index in range(120)] if has_ordered_names else None
    samples = build_samples(frames, [index // 60 for index in range(120)], names)
    assert find_partition(samples) == [
        list(range(start, start + 30)) for start in range(0, 120, 30)
    ]


def test_class_that_is_one_video_is_split_between_segments():
    frames = create_frames(0, 40) + create_frames(1, 40)
    samples = build_samples(frames, [0] * 40 + [1] * 40, [f"{index}.jpg" for index in range(80)])
    duplicate_groups = find_duplicate_groups(samples, True)
    assert duplicate_groups.tolist() == [0] * 40 + [1] * 40
    assert assign_groups(samples, duplicate_groups).tolist() == [i // 2 for i in range(80)]


def test_shared_background_does_not_join_images_but_their_copies_are_found():
    images = []
    for seed in range(40):
        images.append(image := create_picture(1000))
        image.paste(create_picture(seed).crop((0, 0, 36, 36)), (30, 30))
    samples = build_samples(images + [EDITS["mirrored"](image) for image in images[:4]])
    partition = find_partition(samples)
    assert partition[:4] == [[index, index + 40] for index in range(4)] and len(partition) >= 39


def test_similar_garments_do_not_chain():
    with np.load(str(files("datamodules") / "sample/fashion.npz")) as sample:
        rows = np.flatnonzero(np.isin(sample["labels"], (1, 7)))[:300]  # Trousers and sneakers.
        images, labels = sample["images"][rows], sample["labels"][rows].tolist()
    samples = build_samples([Image.fromarray(image.squeeze()) for image in images], labels)
    assert len(find_partition(samples)) >= 297


def test_class_of_one_static_scene_is_one_picture():
    rng, scene = np.random.default_rng(0), np.asarray(create_picture(0)) // 2
    shots = [Image.fromarray(scene + rng.integers(0, 4, scene.shape, np.uint8)) for _ in range(20)]
    samples = build_samples(shots + [create_picture(seed) for seed in (1, 2)], [0] * 20 + [1] * 2)
    assert find_partition(samples) == [list(range(20)), [20], [21]]


def test_class_of_one_moving_shape_gets_a_note_and_no_group():
    images = [Image.new("L", (96, 96)) for _ in range(25)]
    for index, image in enumerate(images):
        ImageDraw.Draw(image).circle((40 + 4 * (index % 5), 40 + 4 * (index // 5)), 20, 255)
    samples = build_samples(images + [create_picture(seed) for seed in (1, 2)], [0] * 25 + [1] * 2)
    assert len(find_partition(samples)) == 27
    assert "In '0', most images look alike" in samples.notes[0]


def test_flat_images_are_joined_only_if_equal():
    images = [Image.new("L", (20, 20), value) for value in (0, 0, 1, 128, 255)]
    assert find_partition(build_samples(images)) == [[0, 1], [2], [3], [4]]


def test_roboflow_names_join_any_pixels_within_a_class():
    names = [f"{stem}_jpg.rf.{index:032x}.jpg" for index, stem in enumerate("aaab")]
    samples = build_samples([create_picture(seed) for seed in range(4)], [0, 0, 1, 0], names)
    assert find_partition(samples) == [[0, 1], [2], [3]]


def test_descriptor_of_an_orientation_is_that_of_the_transposed_image():
    source = create_picture(0, 64)
    images = [source, *(source.transpose(method) for method in Image.Transpose)]
    images += [create_picture(seed, 64) for seed in range(1, 20)]
    descriptors = compute_descriptors(build_samples(images).thumbnails, np.arange(27)).float()
    cosines, orientations = (descriptors[:8, 0] @ descriptors[0].T).max(dim=1)
    assert cosines.min() > 0.999 and sorted(orientations.tolist()) == list(range(8))


def test_index_matches_exhaustive_search(monkeypatch):
    monkeypatch.setattr(neighbors, "MEAN_LIST_SIZE", 10)
    thumbnails = build_samples([create_picture(seed, 48) for seed in range(50)]).thumbnails
    descriptors, groups = compute_descriptors(thumbnails, np.arange(50)), torch.arange(50) // 2
    found = neighbors.DescriptorIndex(descriptors).search(torch.arange(50), groups, 3, -1.0)
    table = torch.einsum("iod,jd->ijo", descriptors.float(), descriptors[:, 0].float())
    table[groups[:, None] == groups] = -1
    expected_cosines, expected = table.flatten(1).topk(3)
    # The projection is the same for every orientation only up to the sampling of its covariance.
    assert torch.allclose(found.cosines, expected_cosines, atol=0.06)
    assert (found.indices[:, 0] == expected[:, 0] // ORIENTATION_COUNT).float().mean() > 0.8
