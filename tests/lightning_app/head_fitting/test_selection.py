from heads import ShadowedSVMClassifier
from tests.helpers import read_results, run_cli


def test_cross_fitted_predictions_survive_resume(trained, tmp_path, monkeypatch):
    fit = ShadowedSVMClassifier._fit

    def always_wrong(self, task):
        stage = fit(self, task)
        self.val_answers_ = (task.validation.labels + 1) % 3
        return stage

    monkeypatch.setattr(ShadowedSVMClassifier, "_fit", always_wrong)
    first = (f"from_run={trained}", "heads=[shadowed_svm]", "target_accuracy=0.6")
    for arguments in (first, ["resume=true"]):
        assert run_cli("train", f"run_dir={tmp_path}", *arguments) == 0
        scores = read_results(tmp_path)["classifiers"]["shadowed_svm"]
        assert scores["val_accuracy"] == scores["test_coverage"] == 0
        assert scores["deferral"]["target_accuracy"] == 0.6
        (tmp_path / "results.json").unlink()
