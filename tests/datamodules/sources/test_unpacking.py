import io
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from datamodules.errors import DataError
from datamodules.sources import unpacking
from datamodules.sources.reader import read_source
from datamodules.sources.unpacking import unpack_archive
from tests.datamodules.layouts import get_labels

MEMBERS = {"photos/cat/a.png": b"a" * 600, "photos/猫/b.png": b"b" * 600}


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADWAY_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write_archive(path, members=MEMBERS):
    """Write `members`: bytes for a file, or a string for the target of a symlink."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                member = zipfile.ZipInfo(name)
                member.external_attr = (0o120777 if isinstance(content, str) else 0o644) << 16
                archive.writestr(member, content)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname, content = tarfile.SYMTYPE, content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz"])
def test_archive_reads_like_directory_and_is_never_stale(tmp_path, name):
    archive = write_archive(tmp_path / name, MEMBERS | {"photos/cat/c.png": "../猫/b.png"})
    listing = read_source(archive)
    assert list(get_labels(listing).values()) == ["cat", "cat", "猫"]
    link = listing.root / "photos/cat/c.png"
    assert link.read_bytes() == b"b" * 600 and not link.is_symlink()
    write_archive(archive, {"x/a.png": b"1", "y/a.png": b"2"})
    assert get_labels(read_source(archive)) == {"x/a.png": "x", "y/a.png": "y"}


def test_concurrent_calls_unpack_once_after_killed_call(tmp_path, monkeypatch):
    archive = write_archive(tmp_path / "a.zip")
    directory = unpack_archive(archive)
    (directory.rename(directory.with_suffix(".tmp")) / "photos/cat/a.png").write_bytes(b"partial")
    calls, extract_members = [], unpacking._Extractor.extract_members
    monkeypatch.setattr(
        unpacking._Extractor, "extract_members", lambda self: calls.append(extract_members(self))
    )
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(unpack_archive, [archive] * 4)) == {directory}
    assert len(calls) == 1 and list(directory.parent.glob("*/")) == [directory]
    assert (directory / "photos/cat/a.png").read_bytes() == b"a" * 600


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_members_and_links_outside_archive_raise(tmp_path, cache_directory, name):
    for members in (
        {"../../../../escaped.png": b"x"},
        {"..\\escaped.png": b"x"},
        {str(tmp_path / "escaped.png"): b"x"},
        {"cat/a.png": "../../escaped.png"},
        {"cat": str(tmp_path), "cat/escaped.png": b"x"},
    ):
        with pytest.raises(DataError, match="outside the archive"):
            unpack_archive(write_archive(tmp_path / name, members))
    assert not list(tmp_path.rglob("*.png")) and not list(cache_directory.glob("archives/*/*/"))


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"MAX_MEMBERS": 1}, "1 members"),
        ({"MAX_UNPACKED_BYTES": 1000}, "GB unpacked"),
        ({"RATIO_EXEMPT_BYTES": 0, "MAX_COMPRESSION_RATIO": 0}, "times its size"),
    ],
)
def test_archive_over_limit_raises(tmp_path, monkeypatch, name, limits, cause):
    for constant, value in limits.items():
        monkeypatch.setattr(unpacking, constant, value)
    with pytest.raises(DataError, match=f"exceeds the limit of .*{cause}"):
        unpack_archive(write_archive(tmp_path / name))


def test_zip64_member_count_is_read_from_end_record(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    with write_archive(tmp_path / "a.zip").open("rb") as file:
        assert unpacking._read_zip64_member_count(file) == 2


@pytest.mark.parametrize(
    ("name", "modify"),
    [
        ("a.zip", lambda content: content[:-30]),
        ("a.zip", lambda content: content.replace(b"aaaa", b"aaab", 1)),
        ("a.tar", lambda content: content[:1536]),  # at a member boundary
        ("a.tar", lambda content: content[:1536] + b"x" + content[1537:]),
        ("a.tar.gz", lambda content: content[:-8] + bytes(8)),  # only the checksum
        ("a.tar.gz", lambda content: b""),
    ],
)
def test_damaged_archive_raises(tmp_path, name, modify):
    archive = write_archive(tmp_path / name)
    archive.write_bytes(modify(archive.read_bytes()))
    with pytest.raises(DataError, match="it is damaged"):
        unpack_archive(archive)


def test_encrypted_archive_raises(tmp_path):
    content = bytearray(write_archive(tmp_path / "a.zip").read_bytes())
    content[content.index(b"PK\x01\x02") + 8] |= 1
    (tmp_path / "a.zip").write_bytes(content)
    with pytest.raises(DataError, match="is encrypted"):
        unpack_archive(tmp_path / "a.zip")


def test_archive_without_class_directories_uses_its_table(tmp_path):
    members = {"train/1.png": b"1", "train/2.png": b"2", "test/1.png": b"3"}
    with pytest.raises(DataError, match=r"a\.zip has the split directories"):
        read_source(write_archive(tmp_path / "a.zip", members))
    members |= {"train.csv": b"id,label\n1,x\n2,y\n", "sample_submission.csv": b"id,label\n1,x\n"}
    listing = read_source(write_archive(tmp_path / "a.zip", members))
    assert get_labels(listing) == {"train/1.png": "x", "train/2.png": "y"}
