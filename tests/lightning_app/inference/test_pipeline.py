import torch

import lightning_app
from heads.descriptors import compute_descriptor
from lightning_app.inference import pipeline


@torch.no_grad()
def test_descriptors_are_computed_for_uncertain_images_only(trained, monkeypatch):
    model, described = lightning_app.load(trained, "cpu").pipeline, []
    images = torch.randint(256, (20, 16, 16, 3), dtype=torch.uint8)
    features = model.extract_features(images, model.input_names["shadowed_svm"])
    stage = model.get_head("shadowed_svm")
    stage.blend.fill_(0.9)
    stage.thresholds.copy_(
        torch.tensor([features["probabilities"][:, 0].sort().values[7:9].mean(), 2, 2])
    )
    monkeypatch.setattr(
        pipeline,
        "compute_descriptor",
        lambda n, x: described.append(len(x)) or compute_descriptor(n, x),
    )
    torch.testing.assert_close(
        model(images, "shadowed_svm"), model.classify_features(features, "shadowed_svm")
    )
    assert described == [8, 8, 8]
