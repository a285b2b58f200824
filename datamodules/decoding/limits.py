"""Limits on a file's pixels, bands and pages, and the selection of one page."""

from datamodules.errors import DataError

MAX_PIXELS = 300_000_000
MAX_BANDS = 4
MAX_PAGES = 10_000
PIXEL_LIMIT_MESSAGE = f"exceeds the limit of {MAX_PIXELS // 10**6} megapixels"


class AmbiguousPageError(DataError):
    """A file has several pages and none is selected. Training stops instead of skipping it."""


def check_dimensions(pixel_count: int, band_count: int = 1) -> None:
    """Raise `DataError` if an image exceeds `MAX_PIXELS` or `MAX_BANDS`."""
    if pixel_count > MAX_PIXELS:
        raise DataError(PIXEL_LIMIT_MESSAGE)
    if band_count > MAX_BANDS:
        raise DataError(
            f"has {band_count} bands, and at most {MAX_BANDS} are supported: "
            "save one or three of them as an image"
        )


def check_page_count(page_count: int) -> None:
    """Raise `DataError` if `page_count` exceeds `MAX_PAGES`."""
    if page_count > MAX_PAGES:
        raise DataError(f"exceeds the limit of {MAX_PAGES:,} pages")


def select_page_index(page_count: int, page: int | None) -> int:
    """Return the index of `page`, which counts from 1. A single page is used whatever `page` is."""
    check_page_count(page_count)
    if page_count == 1:
        return 0
    if page is None:
        raise AmbiguousPageError(
            f"has {page_count} pages: select one, counted from 1, with data.page=N in training "
            "or --page N (page=N in Python) for a saved model"
        )
    if page > page_count:
        raise DataError(f"has only {page_count} pages; got page={page}")
    return page - 1
