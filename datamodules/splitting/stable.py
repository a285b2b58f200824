"""Holdout splits that depend on each image's own content, and so survive changes to the others."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from datamodules.samples import Indices, Samples, hash_pixels

# How far a class's holdout count may be from its share: in standard deviations, and as a fraction.
MAX_STANDARD_DEVIATIONS, MAX_RELATIVE_DEVIATION = 2.0, 0.45

Positions = NDArray[np.float64]


def compute_positions(samples: Samples, groups: Indices, salt: str) -> Positions:
    """Return a pseudorandom number in `[0, 1)` for each entry, equal within each of `groups`.

    It is a hash of `salt` and of the group's smallest `Entry.group`, or else smallest file digest.
    """
    keys: dict[int, tuple[bool, str]] = {}
    digests = samples.file_digests or samples.digests
    if samples.root is None and samples.thumbnails is not None:
        # Images in memory have no file, and only their thumbnails are the same at every image size.
        digests = [hash_pixels(samples.thumbnails[row]) for row in samples.rows]
    for group, entry, digest in zip(groups.tolist(), samples.entries, digests, strict=True):
        key = (not entry.group, entry.group or digest)
        keys[group] = min(key, keys.get(group, key))
    return _hash_texts(f"{salt} {keys[group][1]}" for group in groups.tolist())


def count_stable_holdout(
    labels: Indices, groups: Indices, positions: Positions, fraction: float
) -> Indices:
    """Return how many samples of each class to hold out, `[class_count]`. Arguments are `[N]`.

    That is the number of `positions` below `fraction`, so that no sample's split depends on another
    sample. Only where chance gives a class too many or too few is the count clipped.
    """
    class_sizes = np.bincount(labels)
    counts = np.bincount(labels[positions < fraction], minlength=len(class_sizes))
    expected = fraction * class_sizes
    variance = fraction * (1 - fraction) * np.bincount(labels, np.bincount(groups)[groups])
    deviation = np.minimum(
        MAX_STANDARD_DEVIATIONS * np.sqrt(variance), MAX_RELATIVE_DEVIATION * expected
    )
    low = np.minimum(np.floor(expected), np.ceil(expected - deviation))
    high = np.maximum(np.ceil(expected), np.floor(expected + deviation))
    counts = counts.clip(np.maximum(low, expected >= 0.5), high).astype(np.int64)
    return counts if counts.any() else np.minimum(class_sizes, 1)


def _hash_texts(texts: Iterable[str]) -> Positions:
    digests = (hashlib.sha256(text.encode(errors="surrogatepass")).digest() for text in texts)
    return np.fromiter((int.from_bytes(digest[:6]) / 2**48 for digest in digests), np.float64)
