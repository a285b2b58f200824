import csv
import json
import os
import unicodedata
import zipfile

import openpyxl
import pytest
from hypothesis import given, strategies

from datamodules.errors import DataError
from datamodules.sources.listing import ReadOptions
from datamodules.sources.reader import read_source
from tests.datamodules.layouts import CLASS_NAMES, create_files, create_layout, get_labels
from tests.helpers import get_names_by_split, load_data

ROWS = [
    (f"{label}/{index}.png", label, f"p{index // 2}")
    for label in CLASS_NAMES
    for index in range(10)
]


def write_table(
    root,
    header="path,label,group",
    row_format="{},{},{}",
    preamble="",
    newline="\n",
    encoding="utf-8",
):
    text = preamble + newline.join([header, *(row_format.format(*row) for row in ROWS)]) + newline
    (root / "labels.csv").write_bytes(text.encode(encoding))
    return root / "labels.csv"


@pytest.mark.parametrize(
    "table_format",
    [
        {"encoding": "utf-8-sig", "newline": "\r\n"},
        {"newline": "\r"},
        {"header": "path;label;group", "row_format": "{};{};{}", "preamble": "sep=;\n"},
        {"header": "File Name\tClass\tGroup", "row_format": "{}\t{}\t{}"},
        {"preamble": "My photos,,\n,,\n\n", "newline": "\n,,\n"},
        {"header": '" Path ", "Label", "group",', "row_format": '"{}" , "{}", "{}",'},
        {"header": ",group,note,label,path", "row_format": '7,{2},"a,\nb",{1},{0}'},
    ],
)
def test_csv_dialects_give_same_entries(tmp_path, table_format):
    reference = load_data(write_table(create_layout(tmp_path, ".")))
    assert (
        load_data(write_table(tmp_path, **table_format)).samples.entries
        == reference.samples.entries
    )
    groups = [
        {int(name[4]) // 2 for name in names} for names in get_names_by_split(reference).values()
    ]
    assert sorted(group for split in groups for group in split) == list(range(5)) and all(groups)


def test_table_supports_splits_windows_paths_and_empty_cells(tmp_path):
    create_layout(tmp_path, ".")
    lines = ["path,label,split", *(f"{path},{label},Training" for path, label, _ in ROWS[1:-1])]
    lines += ["cat\\0.png,cat,TEST", f"{tmp_path / 'dog/9.png'},dog,test", "no.png,cat,", "x.png,,"]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    data = load_data(tmp_path / "labels.csv")
    assert get_names_by_split(data)["test"] == {"cat/0.png", os.fspath(tmp_path / "dog/9.png")}
    assert dict(data.samples.skipped) == {
        "no.png": "No such file or directory",
        "x.png": "no label",
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"cat/0.png,cat", "no header"),
        ("path,label\na.png,小狗和猫".encode("gbk"), "CSV UTF-8"),
        (b"path,label\na,b.png,cat", "line 2: more cells"),
        (b'path,label\na.png,"cat\nb.png,dog\n', "quote is opened"),
        (
            b"path,label\na.png,cat\nb.png,Cat",
            "line 3: the label 'Cat' is a variant of 'cat' on line 2",
        ),
        (b"path,label,split\na.png,cat,later", "must be train, val or test; got 'later'"),
        (b"path,label,split,group\na.png,cat,train,7\nb.png,dog,test,7.0", "stay in one split"),
    ],
)
def test_invalid_table_error_states_cause(tmp_path, content, cause):
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(DataError, match=cause):
        load_data(tmp_path / "labels.csv")


def read_text_table(root, text, files=("a.png", "b.png", "c.png", "d.png"), **options):
    (create_files(root, files) / "labels.csv").write_text(text, encoding="utf-8")
    return read_source(root / "labels.csv", ReadOptions(**options))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8"])
@pytest.mark.parametrize(
    "labels",
    [("crème brûlée", "cœur"), ("ÉTÉ", "ÇA"), ("Größe", "Bär"), ("niño", "¿qué?"), ("€5", "£")],
)
def test_encodings_give_same_labels(tmp_path, encoding, labels):
    create_files(tmp_path, ["0.png", "1.png"])
    for row_count in (1, 2, 400):
        rows = "".join(f"{i % 2}.png;{labels[i % 2]}\r\n" for i in range(row_count))
        (tmp_path / "a.csv").write_bytes(f"path;label\r\n{rows}".encode(encoding))
        listing = read_source(tmp_path / "a.csv")
        assert tuple(get_labels(listing).values()) == labels[:row_count]
        assert bool(listing.notes) == (encoding == "cp1252")


@given(
    label=strategies.text(
        strategies.characters(categories=("L", "N", "P", "Sm")), min_size=1, max_size=8
    ),
    delimiter=strategies.sampled_from(",;\t"),
    encoding=strategies.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_label_survives_round_trip(tmp_path_factory, label, delimiter, encoding):
    root, label = create_files(tmp_path_factory.mktemp("table"), ["a.png"]), f"x{label}"
    with (root / "a.csv").open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("path", "label"), ("a.png", label)])
    assert read_source(root / "a.csv").entries[0].label == unicodedata.normalize("NFC", label)


def test_workbook_has_title_numbers_errors_and_other_sheets(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Data")
    for row in (["My photos"], [], ["id", "label"], [1, 7], [2, 8.0], [3, "#N/A"]):
        sheet.append(row)
    workbook.save(create_files(tmp_path, ["001.png", "002.png", "003.png"]) / "a.xlsx")
    listing = read_source(tmp_path / "a.xlsx")
    assert get_labels(listing) == {"001.png": "7", "002.png": "8"}
    assert listing.skipped == [("3", "no label")] and "sheet 'Data'" in listing.notes[0]
    (tmp_path / "a.xlsx").write_bytes(b"PK damaged")
    with pytest.raises(DataError, match="Cannot read the workbook"):
        read_source(tmp_path / "a.xlsx")


def test_merged_workbook_cell_applies_to_each_row(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["path", "label", "group"], ["a.png", "x", "p1"], ["b.png", "y"]):
        workbook.active.append(row)
    workbook.active.merge_cells("C2:C3")
    workbook.save(create_files(tmp_path, ["a.png", "b.png"]) / "a.xlsx")
    assert [entry.group for entry in read_source(tmp_path / "a.xlsx").entries] == ["p1", "p1"]


def test_open_document_spreadsheet_is_read(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, row))}</table:table-row>"
        for row in (("path", "label"), ("a.png", "x"))
    )
    with zipfile.ZipFile(create_files(tmp_path, ["a.png"]) / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="A">{rows}</table:table>')
    assert get_labels(read_source(tmp_path / "a.ods")) == {"a.png": "x"}


def test_boolean_columns_are_one_hot_only_with_one_true_per_row(tmp_path):
    listing = read_text_table(tmp_path, "image_id,rust,scab\na,1.0,0.0\nb,0.0,1E+00\n")
    assert get_labels(listing) == {"a.png": "rust", "b.png": "scab"}
    with pytest.raises(DataError, match="'sick', 'blurry' could be the label"):
        read_text_table(tmp_path, "id,sick,blurry\na,1,0\nb,0,0\nc,0,1\nd,0,0\n")


def test_foreign_paths_never_match_file_of_another_directory(tmp_path):
    text = "path,label\nC:\\old\\cat\\1.png,cat\n/old/cat/2.png,cat\n/old/dog/1.png,dog\n"
    files = ["cat/1.png", "dog/1.png", "dog/2.png"]
    listing = read_text_table(tmp_path, text, files, image_directory=".")
    assert list(get_labels(listing)) == ["cat/1.png", "/old/cat/2.png", "dog/1.png"]


def test_ids_are_never_matched_in_another_split_directory(tmp_path):
    files = ["train/0.jpg", "train/1.jpg", "train/2.jpg", *(f"test/{i}.jpg" for i in range(4))]
    text = ",id,breed,width\n0,0,pug,9\n1,1,pug,9\n2,2,collie,9\n3,3,collie,9\n"
    expected = {"train/0.jpg": "pug", "train/1.jpg": "pug", "train/2.jpg": "collie", "3": "collie"}
    assert get_labels(read_text_table(tmp_path, text, files)) == expected
    with pytest.raises(DataError, match=r"matches several files.*--image-directory"):
        read_text_table(tmp_path, text, files, label_column="breed", known_classes={})
    listing = read_text_table(tmp_path, text, files, image_directory="test")
    assert listing.root == tmp_path / "test" and listing.entries[3].name == "3.jpg"


def test_ambiguous_columns_are_listed_and_can_be_named(tmp_path):
    text = "id,site,diagnosis\na,arm,mole\nb,arm,wart\nc,leg,mole\nd,leg,wart\n"
    with pytest.raises(DataError, match=r"'site', 'diagnosis'.*path_column and data.label_column"):
        read_text_table(tmp_path, text)
    listing = read_text_table(tmp_path, text, label_column="diagnosis", group_column="site")
    assert listing.entries[1] == ("b.png", "wart", "train", "arm")
    with pytest.raises(DataError, match="only the columns 'id', 'site', 'diagnosis'"):
        read_text_table(tmp_path, text, label_column="absent")


def test_group_and_split_are_inferred_unless_disabled(tmp_path):
    rows = ["a.png,x,p1,False", "b.png,x,p2,True", "c.png,y,#N/A,False", "d.png,y,NA,False"]
    text = "\n".join(["path,label,Patient ID,is_valid", *rows])
    listing = read_text_table(tmp_path, text)
    expected = [("train", "p1"), ("val", "p2"), ("train", ""), ("train", "")]
    assert [entry[2:] for entry in listing.entries] == expected
    assert listing.notes == [
        "Using the column is_valid as the split.",
        "Using the column Patient ID as the group.",
    ]
    assert not any(e.group for e in read_text_table(tmp_path, text, group_column="none").entries)
    legacy = read_text_table(tmp_path, text, is_legacy=True)
    assert {entry[2:] for entry in legacy.entries} == {("train", "")} and not legacy.notes


def test_missing_value_is_no_label_but_none_is_class(tmp_path):
    text = "path,label\na.png,#N/A\nb.png,NaN\nc.png,None\nd.png,NA\n"
    listing = read_text_table(tmp_path, text)
    assert get_labels(listing) == {"c.png": "None", "d.png": "NA"} and len(listing.notes) == 2
    assert listing.skipped == [("a.png", "no label (#N/A)"), ("b.png", "no label (NaN)")]
    assert "b.png" in get_labels(read_text_table(tmp_path, text, known_classes={"NaN": "NaN"}))


def test_mostly_missing_images_error_names_directory(tmp_path):
    with pytest.raises(DataError, match=f"2 of the 3 images.*searched directory is {tmp_path}"):
        read_text_table(tmp_path, "path,label\na.png,x\ngone/b.png,y\ngone/c.png,x\n")


def test_label_studio_paths_are_found_in_image_directory(tmp_path):
    text = (
        "annotation_id,annotator,choice,id,image,lead_time\n"
        "1,1,cat,1,/data/upload/3/0a1b2c3d-a.png,2.5\n"
        "2,2,dog,2,/data/upload/3/1a1b2c3d-b.png,2.5\n"
        "3,1,dog,3,/data/local-files/?d=pets/c%201.png,4\n"
    )
    files = ["media/a.png", "media/1a1b2c3d-b.png", "media/c 1.png"]
    with pytest.raises(DataError, match=r"data\.image_directory"):
        read_text_table(tmp_path, text, files)
    listing = read_text_table(tmp_path, text, files, image_directory=str(tmp_path / "media"))
    assert get_labels(listing) == {"a.png": "cat", "1a1b2c3d-b.png": "dog", "c 1.png": "dog"}
    text += '4,1,"{""choices"": [""cat"", ""dog""]}",4,/data/upload/3/2a1b2c3d-d.png,1\n'
    with pytest.raises(DataError, match="line 5: the image has several labels"):
        read_text_table(tmp_path, text, files, image_directory="media")


@pytest.mark.parametrize(("table_form", "disk_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_paths_match_in_any_unicode_form(tmp_path, table_form, disk_form):
    cell, name = (unicodedata.normalize(form, "été/thé.png") for form in (table_form, disk_form))
    listing = read_text_table(tmp_path, f"path,label\n{cell},x\n", [name])
    assert (tmp_path / listing.entries[0].name).samefile(tmp_path / name)


def test_quoted_newlines_are_read_but_stray_quotes_raise(tmp_path):
    text = '"File\nname",label\na.png,"big\ncat"\n"b\n.png",dog\n'
    listing = read_text_table(tmp_path, text, ["a.png", "b\n.png"])
    assert get_labels(listing) == {"a.png": "big cat", "b\n.png": "dog"}
    for text in (
        'path,label\na.png,"cat\nb.png,dog\nc.png,"cat\n',
        'path,label,note\na.png,cat,"5 inch\nb.png,dog,\n',
        'path,label,note\na.png,cat,"5 inch\nb.png,dog,\nc.png,dog,"7 inch\n',
    ):
        with pytest.raises(DataError, match="line 2: a quote is opened"):
            read_text_table(tmp_path, text)


def test_json_lines_values_become_text(tmp_path):
    records = [{"file_name": "a.png", "label": 0}, {"label": ["x"], "file_name": "b.png"}]
    create_files(tmp_path, ["a.png", "b.png"])
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert get_labels(read_source(tmp_path / "a.jsonl")) == {"a.png": "0", "b.png": "x"}
