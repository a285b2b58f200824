"""Finding the settings that cannot affect a run, so that the user is told."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

from lightning_app.config.head_factory import build_head
from lightning_app.config.schema import Config
from lightning_app.inference.pipeline import SOFTMAX

TRAINING_KEYS = (
    *("optimizer.*", "loss.*", "early_stopping.*", "trainer.*_batches", "trainer.min_epochs"),
    *("trainer.max_time", "trainer.sync_batchnorm", "trainer.gradient_clip_val", "trainer.*val_*"),
    *("trainer.precision", "trainer.log_every_n_steps", "trainer.detect_anomaly"),
)
READER_KEYS = ("data.*_column", "data.image_directory", "data.class_depth")
VALIDATION_KEYS = ("early_stopping.*", "trainer.*val_*")


def find_unused_settings(
    keys: Collection[str], configs: Sequence[Config], given_splits: Collection[str]
) -> dict[str, str]:
    """Return each of `keys` that affects none of `configs`, with the reason.

    `given_splits` names the splits that the data itself provides.
    """
    rules = [list(_list_unused_patterns(config, given_splits)) for config in configs]
    unused = {}
    for key in keys:
        reasons = [
            next((reason for pattern, reason in patterns if fnmatchcase(key, pattern)), None)
            for patterns in rules
        ]
        if all(reasons):
            unused[key] = str(reasons[0])
    return unused


def _list_unused_patterns(
    config: Config, given_splits: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield each key pattern that has no effect under `config`, with the reason."""
    for name in config.head:
        if name not in config.heads:
            yield f"head.{name}.*", f"heads does not include {name}"
        elif config.head[name].target is None:
            for parameter, reason in build_head(config, name).get_unused_parameters().items():
                yield f"head.{name}.{parameter}", reason
    model, data, optimizer = config.model, config.data, config.optimizer
    has_validation = "val" in given_splits or bool(data.val_size)
    augmentation_keys = "data.augment.[!f]*" if model.mirror_average else "data.augment.*"
    rules = [
        (not config.has_network, ("trainer.max_*", "trainer.callbacks"), "there is no network"),
        (
            not config.trains_network,
            (*TRAINING_KEYS, augmentation_keys, "data.augment.flip_vertical"),
            "no network is trained",
        ),
        (not has_validation, VALIDATION_KEYS, "there are no validation images"),
        (bool(config.select), ("prefer",), "select is set"),
        (config.prefer not in (SOFTMAX, *config.heads), ("prefer",), "no classifier has that name"),
        (optimizer.name == "sgd", ("optimizer.betas",), "optimizer.name=sgd"),
        (optimizer.name != "sgd", ("optimizer.momentum",), f"optimizer.name={optimizer.name}"),
        (optimizer.schedule == "constant", ("optimizer.warmup",), "optimizer.schedule=constant"),
        (
            not model.name or model.freeze == "all",
            ("optimizer.backbone_lr_share",),
            "no pretrained layer is trained",
        ),
        (model.kind == "vgg16", ("model.centred",), "VGG does not average its feature map"),
        (bool(config.from_run), ("trainer.callbacks",), "from_run trains no network"),
        (bool(model.weights), ("model.pretrained",), "model.weights is set"),
        (bool(data.image_size), ("model.image_size",), "data.image_size is set"),
        (data.channels == 1, ("data.augment.hue", "data.augment.saturation"), "data.channels=1"),
        (data.kind != "folder", READER_KEYS, "it applies only to data=folder"),
        ("val" in given_splits, ("data.val_size",), "the data has its own validation split"),
        ("test" in given_splits, ("data.test_size",), "the data has its own test split"),
        ("test" not in given_splits, ("data.test_per_class",), "the data has no test split"),
    ]
    for applies, patterns, reason in rules:
        yield from ((pattern, reason) for pattern in patterns if applies)
