"""Applying the settings under `adapt`, which depend on the device and on the amount of data."""

from lightning_app.config.compose import apply_values
from lightning_app.config.overrides import Settings
from lightning_app.config.user_objects import NO_OBJECTS, UserObjects
from lightning_app.config.validation import validate_settings
from lightning_app.errors import ConfigError


def adapt_settings(
    settings: Settings, has_gpu: bool, image_count: int, objects: UserObjects = NO_OBJECTS
) -> tuple[Settings, list[str]]:
    """Apply each case of `adapt` whose condition applies, unless the user's settings rule it out.

    Args:
        settings: Composed settings whose `adapt` is not null.
        has_gpu: Whether training will run on a CUDA GPU.
        image_count: The number of distinct training images.
        objects: The user's objects, for validation.

    Returns:
        The adapted settings, with `adapt` null, and a sentence for the user about each case.
    """
    cases = settings["adapt"]
    limit = cases.get("few_images_below", 0)
    conditions = {
        "gpu": (has_gpu, "a GPU"),
        "few_images": (image_count < limit, f"fewer than {limit:,} training images"),
    }
    settings, notes = settings | {"adapt": None}, list[str]()
    for name, (applies, description) in conditions.items():
        if not (applies and name in cases):
            continue
        try:
            adapted = apply_values(settings, cases[name])
            # The user's own cross_validation may become valid only through the last case.
            is_last = name == "few_images" or not conditions["few_images"][0]
            pending = {} if is_last else {"cross_validation": None}
            validate_settings(adapted | pending, objects)
        except ConfigError as error:
            notes.append(f"The recipe for {description} does not fit your settings: {error}")
        else:
            settings = adapted
            notes.append(f"Using the recipe for {description}; config.yaml lists its settings.")
    return settings, notes
