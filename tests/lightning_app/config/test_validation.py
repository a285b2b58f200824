import pytest

from lightning_app.config.compose import (
    compose_settings,
)
from lightning_app.config.groups import list_choices
from lightning_app.config.head_factory import build_head
from lightning_app.config.validation import validate_settings
from tests.helpers import get_error_line


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("trainer.max_epoch=1", "Did you mean 'trainer.max_epochs'?"),
        ("modle=cnn", "Did you mean 'model'?"),
        ("model=mcnn", "Did you mean 'mccnn'?"),
        ("experiment=fccnn", "Did you mean 'fc_cnn'?"),
        ("heads=[sca_snc]", "Did you mean 'sca_scn'?"),
        ("head.sca_scn.maxnodes=3", "Did you mean 'head.sca_scn.max_nodes'?"),
        ("head.sca_scn.search=scaa", "Did you mean 'sca'?"),
        ("optimizer.name=adamm", "Did you mean 'adam'?"),
        ("trainer.precision=bf16-mixd", "Did you mean 'bf16-mixed'?"),
        ("select=sofmax", "Did you mean 'softmax'?"),
        ("model=timm model.name=resnet81", "Did you mean 'resnet18'?"),
        ("head.scn.max_nodes=0", "head.scn.max_nodes=0: expected greater than 0."),
        ("trainer.max_epochs=ten", "trainer.max_epochs=ten: expected a valid integer."),
        ("data.augment.hue=2", "data.augment.hue=2: expected less than or equal to 0.5."),
        ("head.bbo_mlp.search_options={inertia:1}", "bbo takes ['mutation', 'elites']"),
        ("heads=scn,rvfl", "Write a list as [a,b]"),
        ("seed", "Expected KEY=VALUE"),
        ("model=none heads=[]", "at least one head"),
        ("model=none heads=[shadowed_svm]", "model=none has no network"),
        ("heads=[elm_lrf] head.elm_lrf.inputs=[hog]", "must be [pixels], [feature_map] or"),
        ("trainer.max_epochs=null", "both are unlimited"),
        ("trainer.accelerator=cpu trainer.devices=0", "trainer: "),
        ("model=resnet18 trainer.sync_batchnorm=true", "works only with"),
        ("resume=true", "needs run_dir"),
        ("resume=yes", "needs run_dir"),
        ("resume=maybe", "resume=maybe: expected a valid boolean"),
        ("model=resnet18 model.name=vgg16", "Choose it with model=timm"),
        ("model=resnet18 model.kind=vgg16", "is not a vgg16"),
        ("model=none head.a._target_=sklearn.svm.SVC", "one of Headway's heads"),
        ("model=custom", "needs model._target_"),
        ("model._target_=absent.Net", "Cannot import model._target_=absent.Net"),
        ("model=cnn model._target_=torch.nn.Flatten", "conflicts"),
        ("model._target_=torch.nn.Flatten", "logits of shape [2, 10]"),
        ("data._target_=torch.nn.Flatten", "got Flatten"),
        ("head.a._target_=torch.nn.Flatten", "must be a scikit-learn classifier"),
        ("head.a._target_=sklearn.svm.SVC head.a.c=1", "unexpected keyword argument 'c'"),
        ("head.a._target_=sklearn.svm.SVC select=a", "comparison only"),
        ("head.keys._target_=sklearn.svm.SVC", "cannot be named"),
        ("trainer.callbacks=[{_target_:torch.nn.Flatten}]", "Callback; got torch.nn"),
        ("trainer.logger={name:a}", "needs a _target_"),
        ("model=timm", "needs model.name"),
        ("model.kind=fc_cnn", "Choose it with model=fc_cnn"),
        ("model=fc_cnn model.widths=null", "model.widths=None: expected"),
        ("--config a.yaml from_run=nowhere", "leave --config out"),
        ("from_run=nowhere", "not a run directory"),
        ("data=folder", "requires data.root"),
        ("data=folder data.root=nowhere", "does not exist"),
    ],
)
def test_invalid_setting_prints_one_line_and_creates_no_run(
    overrides, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert message in get_error_line(capsys, "train", *overrides.split())
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize("name", list_choices("head"))
def test_head_yaml_defaults_match_constructor(name):
    head = build_head(validate_settings(compose_settings([])), name)
    defaults = type(head)().get_params()
    differing = {
        key
        for key, value in head.get_params().items()
        if value != defaults[key]
        and not (isinstance(value, list) and tuple(value) == defaults[key])
    }
    plain_scn_keys = {"prototypes"} if name.startswith("scn") else set()
    assert differing - plain_scn_keys <= {
        "search",
        "random_state",
        "stage_one",
        "descriptor_columns",
    }
