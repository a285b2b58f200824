"""`report.html`, read as a browser would parse it."""

import base64
import io
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import confusion_matrix, precision_recall_fscore_support
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from datamodules.decoding.decoder import decode_image
from datamodules.samples import Samples
from heads.fitted import Softmax
from lightning_app.evaluation.accumulator import PredictionAccumulator
from lightning_app.evaluation.results import Results
from lightning_app.inference.deferral import Policy
from lightning_app.inference.serialization import SavedModel
from lightning_app.reporting import tables
from lightning_app.reporting.confusion import MAX_PLOTTED_CLASSES, build_confusion_matrix
from lightning_app.reporting.html import write_report
from lightning_app.training.module import ClassifierModule
from tests.helpers import CLASSES, QUICK, create_photos, read_results, read_rows, run_cli


class Page(HTMLParser):
    """Each section's text, and every element."""

    def __init__(self, folder):
        super().__init__()
        self.elements, self.sections, self._current = [], {"top": ""}, "top"
        self.feed((folder / "report.html").read_text(encoding="utf-8"))
        self.sections = {key: " ".join(text.split()) for key, text in self.sections.items()}

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, attributes := dict(attrs)))
        if tag == "section":
            self._current = attributes.get("id") or attributes["class"]
            self.sections[self._current] = ""

    def handle_data(self, data):
        self.sections[self._current] += f" {data}"


def accumulate_predictions(labels, answers, classes):
    accumulator = PredictionAccumulator(Softmax(), Policy(0.95, 0.95), len(labels))
    for rows in np.array_split(np.arange(len(labels)), -(-len(labels) // 500)):
        accumulator.add_batch(9 * torch.eye(classes)[answers[rows]], labels[rows])
    return accumulator


def test_report_matches_results(trained):
    page, results = Page(trained), read_results(trained)
    assert "mccnn was trained for 18 steps on 69 images of 3 classes" in page.sections["top"]
    rows = [row for row in read_rows(trained / "samples.csv") if row["split"] == "test"]
    for name, scores in results["classifiers"].items():
        pairs = [(row[name] == row["label"], row["softmax"] == row["label"]) for row in rows]
        paired = f"won {pairs.count((True, False))}, lost {pairs.count((False, True))}"
        expected = rf" {name} \D+ {scores['test_accuracy']:.2%} \S+ \D*"
        assert re.search(expected + paired * (name != "softmax"), page.sections["leaderboard"])
        assert f"{scores['test_log_loss']:.3f}" in page.sections["deferral"]
    for title in ("Network: loss", "sca_scn: training RMSE", "bbo_mlp: best cost"):
        assert title in page.sections["curves"]
    uncertain = results["classifiers"]["shadowed_svm"]["test_regions"]["uncertain"]["count"]
    assert f"uncertain {uncertain} " in page.sections["regions"]


def test_names_are_escaped_and_no_resource_is_external(tmp_path):
    names = (*CLASSES, '"><script>{{7*7}}', "<!--compared-->")
    root, run = create_photos(tmp_path / "data", 8, names), tmp_path / "run"
    (root / names[0] / "<iframe>\udcff.jpg").touch()
    shutil.copy(root / names[0] / "0.png", root / names[2] / "twin.png")
    settings = ("model=none", "heads=[linear]", "data.test_size=0.5", "data.val_size=0")
    settings += ("compare={grey:['data.channels=1']}",)
    assert run_cli("train", *QUICK, f"data.root={root}", f"run_dir={run}", *settings) == 0
    page = Page(run)
    assert all(name in page.sections[item] for name in names for item in ("classes", "confusion"))
    assert not {"script", "iframe"} & {tag for tag, _ in page.elements}
    links = [item[key] for _, item in page.elements for key in ("src", "href") if key in item]
    assert all(link.startswith(("#", "data:")) for link in links)
    assert r"<iframe>\udcff.jpg : the file is empty" in page.sections["data"]
    assert f"labels: 1 {names[0]}/0.png ≈ {names[2]}/twin.png" in page.sections["data"]
    assert "No images were held out" in page.sections["deferral"]
    other = read_results(run / "compare/grey")["classifiers"]["linear"]["test_accuracy"]
    assert f"{other:.2%}" in page.sections["compared"].partition("data.channels=1")[2]

    rows = [row for row in read_rows(run / "samples.csv") if row["split"] == "test"]
    wrong = {row["path"].removeprefix("./") for row in rows if row["linear"] != row["label"]}
    images = [item for tag, item in page.elements if tag == "img"]
    assert [item["title"] for item in images[-2:]] == [f"{names[0]}/0.png", f"{names[2]}/twin.png"]
    pictures = {item["alt"]: item["src"] for item in images[:-2] if "/" in item["alt"]}
    suspects = {row["path"].removeprefix("./") for row in read_rows(run / "label_issues.csv")}
    assert set(pictures) == wrong | suspects and wrong
    for name, url in pictures.items():
        shown = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
        assert np.array_equal(shown, decode_image(root / name, 16, 3))
    confidences = [float(item) for item in re.findall(r"([\d.]+)%,", page.sections["mistakes"])]
    assert len(confidences) == len(wrong) and confidences == sorted(confidences, reverse=True)


def test_curves_survive_resume_and_from_run(photos, tmp_path, monkeypatch):
    def interrupt(self):
        if self.current_epoch == 1:
            raise KeyboardInterrupt

    run, new = tmp_path / "run", tmp_path / "new"
    with monkeypatch.context() as patch:
        patch.setattr(ClassifierModule, "on_train_epoch_start", interrupt)
        data = (f"data.root={photos}", "data.val_size=15", "data.test_size=15")
        assert run_cli("train", *QUICK, *data, f"run_dir={run}", "heads=[]") == 130
    assert run_cli("train", f"run_dir={run}", "resume=true") == 0
    assert run_cli("train", f"from_run={run}", f"run_dir={new}") == 0
    curves = SavedModel.open(new).manifest.network.curves
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    for title in ("train/loss", "train/accuracy", "val/loss", "val/accuracy"):
        # The two event files are read by name, which within one second puts ".10" before ".9".
        logged = [item.value for item in sorted(events.Scalars(title), key=lambda item: item.step)]
        assert curves[title] == pytest.approx(dict(zip((9, 18), logged, strict=True)))
    assert "Network: accuracy" in Page(new).sections["curves"]


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
@pytest.mark.filterwarnings("ignore")
def test_classes_and_confusion_match_scikit_learn(pairs):
    labels, answers = np.array(pairs).T
    accumulator, names = accumulate_predictions(labels, answers, 7), list("abcdefg")
    drawn = build_confusion_matrix(accumulator, names)
    matrix = np.zeros((len(drawn.names),) * 2)
    for cell in drawn.cells:
        matrix[cell.row, cell.column] = cell.image_count
    assert np.array_equal(matrix, confusion_matrix(labels, answers))
    centers = np.asarray(drawn.render_image())[:: drawn.cell_size, :: drawn.cell_size]
    assert np.array_equal(centers[..., 3] > 0, matrix > 0)
    rows = sorted(tables.build_class_table(accumulator, names).rows, key=lambda row: row["name"])
    assert [row["name"] for row in rows] == drawn.names
    actual = [[row[key] for row in rows] for key in ("precision", "recall", "f1", "support")]
    assert np.allclose(actual, precision_recall_fscore_support(labels, answers))


def test_report_size_is_bounded_for_thousands_of_classes(trained, tmp_path):
    labels = np.arange(6000) % 3000
    answers = np.where(np.arange(6000) % 7, labels, (labels + 1) % 3000)
    answers[labels == 2998] = 2999
    model, results = SavedModel.open(trained), read_results(trained)
    model.manifest.classes = [f"class{number}" for number in range(3000)]
    results["skipped"] = [{"path": f"{number}.jpg", "cause": "empty"} for number in range(10**4)]
    accumulator, settings = accumulate_predictions(labels, answers, 3000), {"data.kind": "corel"}
    samples = Samples([], np.empty(0), np.empty(0), [])
    arguments = (accumulator, lambda row: (str(row), None), settings, samples)
    write_report(tmp_path, Results(**results), model, *arguments)
    assert (tmp_path / "report.html").stat().st_size < 250_000
    drawn = Page(tmp_path).sections["confusion"]
    assert (
        f"{3000 - MAX_PLOTTED_CLASSES:,} are left out" in drawn
        and "class2998 → class2999: 2" in drawn
    )
