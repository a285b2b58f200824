"""The groups of duplicates that the report shows as pictures."""

from typing import NamedTuple

from datamodules.decoding.thumbnail import convert_thumbnail
from datamodules.samples import Samples
from lightning_app.evaluation.results import DataSummary, DuplicateGroup
from lightning_app.reporting.mistakes import encode_data_url

MAX_GROUPS, MAX_IMAGES_PER_GROUP = 36, 6


class PicturedGroup(NamedTuple):
    group: DuplicateGroup
    images: list[tuple[str, str]]  # each image's name and data URL


def list_pictured_groups(summary: DataSummary, samples: Samples) -> list[PicturedGroup]:
    """Return up to `MAX_GROUPS` groups: first those across splits or labels, then the largest."""
    groups = sorted(
        summary.list_duplicate_groups(),
        key=lambda group: (not group.splits[1:], not group.labels[1:], -len(group.paths)),
    )[:MAX_GROUPS]
    if not groups or (thumbnails := samples.thumbnails) is None:
        return []
    rows = {entry.name: row for entry, row in zip(samples.entries, samples.rows, strict=True)}

    def encode_images(names: list[str]) -> list[tuple[str, str]]:
        count = min(len(names), MAX_IMAGES_PER_GROUP)
        spread = (names[index * (len(names) - 1) // (count - 1)] for index in range(count))
        return [
            (name, encode_data_url(convert_thumbnail(thumbnails[rows[name]]), "jpeg"))
            for name in spread
        ]

    return [PicturedGroup(group, encode_images(group.paths)) for group in groups]
