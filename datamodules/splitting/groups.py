"""The sets of images that stay in one split: copies of a picture, and the user's own groups."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from filelock import FileLock

from datamodules.decoding.decoder import Pixels
from datamodules.errors import format_names
from datamodules.samples import Entry, Indices, Samples
from datamodules.splitting.components import connect_keys, connect_pairs
from datamodules.splitting.near_duplicates.clusters import MAX_SMALL_GROUP_SIZE
from datamodules.splitting.near_duplicates.search import (
    SEARCH_VERSION,
    SearchResult,
    search_near_duplicates,
)
from datamodules.storage import get_cache_directory, translate_cache_errors, write_atomically

# Roboflow exports each augmented copy of `NAME.jpg` as `NAME_jpg.rf.HASH.jpg`.
ROBOFLOW_NAME = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]{16,}\.\w+$")
# A sequence of frames that makes up this fraction of a class is cut into this many segments.
MIN_DIVIDED_FRACTION, SEGMENT_COUNT = 0.9, 20


def find_duplicate_groups(samples: Samples, include_near_duplicates: bool) -> Indices:
    """Return an index that the copies of one picture share, `[entry_count]`.

    The search for near-duplicates runs once. It stores its result, and any note, in `samples`.
    """
    if not include_near_duplicates or samples.thumbnails is None:
        return connect_keys(samples.digests)
    if samples.near_duplicate_groups is None:
        samples.near_duplicate_groups, inseparable = group_near_duplicates(
            samples.entries,
            samples.digests,
            samples.thumbnails,
            samples.rows,
            use_cache=samples.root is not None,
        )
        if len(inseparable):
            classes = sorted({samples.entries[index].label for index in inseparable})
            samples.notes.append(
                f"In {format_names(classes)}, most images look alike and cannot be kept in one "
                "split. If they come from one video or scene, new photos will score lower than "
                "the test images do."
            )
    return samples.near_duplicate_groups


def group_near_duplicates(
    entries: Sequence[Entry],
    digests: Sequence[str],
    thumbnails: Pixels,
    rows: Indices,
    query_count: int | None = None,
    use_cache: bool = False,
) -> tuple[Indices, Indices]:
    """Connect `entries` by equal `digests`, by their `thumbnails[rows]` and by Roboflow's names.

    With `query_count`, only the groups of that many leading entries are complete.

    Returns:
        Each entry's group index, and the entry indices of `SearchResult.inseparable`.
    """
    distinct = np.unique(connect_keys(digests), return_index=True)[1]
    distinct.sort()
    distinct_entries = [entries[index] for index in distinct.tolist()]
    labels = np.unique([entry.label for entry in distinct_entries], return_inverse=True)[1]
    arguments = (thumbnails, rows[distinct], labels, rank_names(distinct_entries))
    if query_count is not None:
        result = search_near_duplicates(*arguments, int((distinct < query_count).sum()))
    else:
        result = _search_with_cache(*arguments) if use_cache else search_near_duplicates(*arguments)
    components = connect_pairs(distinct[result.pairs], len(entries))
    # Different pictures often share a name such as `1.jpg`, but rarely within one class.
    sources = [
        (entry.label, match[1]) if (match := ROBOFLOW_NAME.search(entry.name)) else None
        for entry in entries
    ]
    return connect_keys(digests, components.tolist(), sources), distinct[result.inseparable]


def assign_groups(samples: Samples, duplicate_groups: Indices) -> Indices:
    """Return an index, `[entry_count]`, for the sets of entries that no split or fold divides.

    They are connected by `duplicate_groups` or by `Entry.group`. A class that is nearly all one
    sequence of frames could then never be tested, so such a sequence is cut into segments.
    """
    entries, segments = samples.entries, np.zeros(len(samples.entries), np.int64)
    labels = [entry.label for entry in entries]
    class_sizes = Counter(labels)
    for (group, label), size in Counter(
        zip(duplicate_groups.tolist(), labels, strict=True)
    ).items():
        if size > MAX_SMALL_GROUP_SIZE and size >= MIN_DIVIDED_FRACTION * class_sizes[label]:
            members = np.flatnonzero(duplicate_groups == group)
            ranks = rank_names([entries[index] for index in members])
            segments[members] = ranks * SEGMENT_COUNT // len(members)
    parts = duplicate_groups * SEGMENT_COUNT + segments
    return connect_keys(samples.digests, parts.tolist(), [entry.group or None for entry in entries])


def rank_names(entries: Sequence[Entry]) -> Indices:
    """Return each entry's position in the order of the names, where "9" precedes "10"."""
    keys = [re.sub(r"\d+", lambda match: match[0].zfill(20), entry.name) for entry in entries]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))


@translate_cache_errors()
def _search_with_cache(
    thumbnails: Pixels, rows: Indices, labels: Indices, name_ranks: Indices
) -> SearchResult:
    """The processes of a distributed run share one search, and so agree on the splits."""
    key = hashlib.sha256(np.concatenate([[SEARCH_VERSION], labels, name_ranks]).tobytes())
    for row in rows.tolist():
        key.update(np.asarray(thumbnails)[row].data)
    file = get_cache_directory() / "near_duplicates" / f"{key.hexdigest()[:32]}.npz"
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):
        if file.exists():
            with np.load(file) as stored:
                return SearchResult(**stored)
        result = search_near_duplicates(thumbnails, rows, labels, name_ranks)
        with write_atomically(file) as path, path.open("wb") as stream:
            np.savez(stream, **result._asdict())
        return result
