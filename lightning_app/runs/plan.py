"""The flat list of runs that one `train` command makes: each seed, with each compared variant."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from lightning_app.config.compose import apply_overrides
from lightning_app.config.overrides import Settings, parse_overrides
from lightning_app.config.schema import Config
from lightning_app.config.user_objects import NO_OBJECTS, UserObjects
from lightning_app.config.validation import resolve_image_size, validate_settings


@dataclass(frozen=True)
class PlannedRun:
    """One run.

    Attributes:
        subdirectory: Its directory, relative to the command's `run_dir`.
        settings: Its settings, as `config.yaml` stores them.
        config: The same, validated.
        variant: Its name under `compare`, or None for the run that variants are compared with.
        overrides: The variant's overrides.
    """

    subdirectory: Path
    settings: Settings
    config: Config
    variant: str | None = None
    overrides: Sequence[str] = ()

    @cached_property
    def has_own_seed(self) -> bool:
        return "seed" in parse_overrides(self.overrides)


def plan_runs(settings: Settings, objects: UserObjects = NO_OBJECTS) -> list[PlannedRun]:
    """Validate `settings` and each variant once. Each seed's variants follow its main run."""
    config = validate_settings(settings, objects)
    templates = [PlannedRun(Path(), settings, config)]
    for name, overrides in (config.compare or {}).items():
        variant = apply_overrides(settings | {"compare": {}, "select": None}, overrides)
        variant = resolve_image_size(variant)
        variant_config = validate_settings(variant, objects)
        templates.append(
            PlannedRun(Path("compare", name), variant, variant_config, name, overrides)
        )
    if config.repeats == 1:
        return templates
    plan = []
    for seed in range(config.seed, config.seed + config.repeats):
        for run in templates:
            update = {"repeats": 1} | ({} if run.has_own_seed else {"seed": seed})
            plan.append(
                replace(
                    run,
                    subdirectory=f"seed-{seed}" / run.subdirectory,
                    settings=run.settings | update,
                    config=run.config.model_copy(update=update),
                )
            )
    return plan
