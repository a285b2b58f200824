"""Where `predict --copy-to` may write, and what an interrupted copy leaves."""

import errno
import os
from pathlib import Path

import pytest

from datamodules.sources.unreviewed import MARKER_NAME
from lightning_app.commands.copier import Copier
from lightning_app.errors import HeadwayError
from tests.helpers import (
    PROJECT,
    get_error_line,
    run_cli,
    save_image,
    start_process,
)

RUN = PROJECT / "tests/fixtures/v1/all_heads"
KILLED_COPY_SCRIPT = """
import os, shutil, sys
from pathlib import Path
from lightning_app.commands.copier import Copier

def copy_partially(source, target):
    Path(target).write_bytes(b"partial")
    os._exit(9)

copier = Copier(Path(sys.argv[1]), ["cat"])
copier.copy_image(Path(sys.argv[2]), "cat", False)
shutil.copyfile = copy_partially
copier.copy_image(Path(sys.argv[3]), "cat", False)
"""


@pytest.mark.parametrize(
    ("source", "copy_to", "symlinks"),
    [
        ("in", "in", {}),
        ("in", "in/new/sorted", {}),
        ("sorted/cat", "sorted", {}),
        ("sorted/cat/deep", "sorted", {}),
        ("sorted/cat/deep/a.png", "sorted", {}),
        ("in", "link/new", {"link": "in"}),
        ("link", "in/new", {"link": "in"}),
        ("in", "sorted", {"sorted/dog": "in"}),
        ("in", "sorted", {"sorted/cat/deferred": "in"}),
        ("in", "sorted", {"in/link": "sorted/cat/deep"}),
        ("in", "sorted", {"in/link.png": "sorted/cat/deep/a.png"}),
        ("in", "absent", {"in/link": "absent"}),
    ],
)
def test_overlapping_directories_are_refused(tmp_path, monkeypatch, source, copy_to, symlinks):
    monkeypatch.chdir(tmp_path)
    save_image(Path("in/a.png"), 0)
    save_image(Path("sorted/cat/deep/a.png"), 0)
    for link, target in symlinks.items():
        Path(link).symlink_to(tmp_path / target)
    with pytest.raises(HeadwayError, match="is inside the"):
        Copier(Path(copy_to), ["cat", "dog"]).check_sources([Path(source)])


@pytest.mark.parametrize(("source", "copy_to"), [("in", "."), ("in", "in2"), ("in/a.png", "in")])
def test_predict_copies_only_beside_its_input(tmp_path, monkeypatch, capsys, source, copy_to):
    monkeypatch.chdir(tmp_path)
    save_image(Path("in/a.png"), 0)
    Path("in/loop").symlink_to(tmp_path / "in")
    assert "inside the input" in get_error_line(
        capsys, "predict", RUN, "in", "--copy-to", "in/sorted"
    )
    assert sorted(os.listdir("in")) == ["a.png", "loop"]
    for _ in range(2):
        assert run_cli("predict", RUN, source, "--copy-to", copy_to) == 0
        assert len(list(tmp_path.rglob("*.png"))) == 2
        assert Path(copy_to, MARKER_NAME).read_text().count("a.png") == 1


def test_kill_leaves_only_complete_and_listed_copies(tmp_path):
    images = [save_image(tmp_path / name, 0) for name in ("a.png", "b.png")]
    process = start_process("-c", KILLED_COPY_SCRIPT, tmp_path / "sorted", *images)
    output = process.communicate()[0]
    assert process.returncode == 9, output
    assert [path.name for path in tmp_path.glob("sorted/cat/[!.]*")] == ["a.png"]
    assert (tmp_path / "sorted" / MARKER_NAME).read_text().endswith('\n"cat/a.png"\n')


@pytest.mark.parametrize("has_hard_links", [True, False])
@pytest.mark.parametrize("name", ["y" * 248 + ".png", "y" * 251 + ".png", "猫" * 85])
def test_names_of_up_to_255_bytes_are_copied(tmp_path, monkeypatch, name, has_hard_links):
    def reject_link(source, target):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    if not has_hard_links:
        monkeypatch.setattr(os, "link", reject_link)
    source, copies = tmp_path / name, []
    for content in ("first", "second"):
        source.write_text(content)
        copies.append(
            Copier(tmp_path / "sorted", ["cat"]).copy_image(source, "cat", deferred=False)
        )
    assert copies[0].name == name and [path.read_text() for path in copies] == ["first", "second"]
    assert set(copies[0].parent.iterdir()) == set(copies)


def test_copies_stay_inside_root_and_replace_nothing(tmp_path):
    classes = ["a/b", "a_b", "A_B", "..", ".", "../up", "/abs", "猫" * 200, "deferred"]
    names = ["x.png", "x.png", "x_2.png", "x.png", "deferred", "y" * 251 + ".png"] * 2
    sources = [tmp_path / "in" / str(number) / name for number, name in enumerate(names)]
    for source in sources:
        source.parent.mkdir(parents=True)
        source.write_text("alike")
    out = tmp_path / "out"
    mine = save_image(out / "a_b/x.png", 0)
    before, copier = mine.read_bytes(), Copier(out, classes)
    folders = set()
    for name in classes:
        copies = {copier.copy_image(path, name, late) for late in (False, True) for path in sources}
        assert len(copies) == 24 and all(path.read_text() == "alike" for path in copies)
        folders |= {path.resolve().relative_to(out).parts[0].lower() for path in copies}
    assert len(folders) == len(classes) and not any(path[0] == "." for path in folders)
    assert mine.read_bytes() == before and len(list(out.glob("a_b/x*"))) == 9
