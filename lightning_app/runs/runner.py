"""A training command: compose the settings, plan the runs, and execute each."""

import shlex
from collections.abc import Sequence
from contextlib import nullcontext
from os import PathLike
from pathlib import Path

from datamodules.base import ImageDataModule
from datamodules.storage import write_json
from lightning_app.config.adaptation import adapt_settings
from lightning_app.config.compose import compose_settings
from lightning_app.config.overrides import Settings, flatten_settings, parse_overrides
from lightning_app.config.schema import Config, parse_section
from lightning_app.config.targets import list_import_paths, list_targets, select_model_sections
from lightning_app.config.unused import find_unused_settings
from lightning_app.config.user_objects import NO_OBJECTS, UserObjects
from lightning_app.config.validation import resolve_image_size
from lightning_app.errors import ConfigError, HeadFitError
from lightning_app.evaluation.results import RepeatSummary, Results
from lightning_app.file_names import MODEL, REPORT, RESULTS, SUMMARY
from lightning_app.inference.serialization import MANIFEST, SavedModel
from lightning_app.log import log_info, log_warning
from lightning_app.reporting.html import add_comparisons_to_report
from lightning_app.reporting.summary import log_leaderboard, log_repeat_summary
from lightning_app.runs.context import CommandContext
from lightning_app.runs.data_identity import require_same_data
from lightning_app.runs.directory import (
    create_run_directory,
    lock_run_directory,
    require_available,
    start_run,
)
from lightning_app.runs.plan import PlannedRun, plan_runs
from lightning_app.runs.result import TrainingResult
from lightning_app.runs.stages import execute_run, needs_training
from lightning_app.training.checkpoints import verify_checkpoints
from lightning_app.training.distributed import claim_worker_processes, is_rank_zero
from lightning_app.training.trainer import build_trainer
from models import NetworkError


def run_command(
    overrides: Sequence[str],
    objects: UserObjects,
    config_file: str | PathLike[str] | None,
    trust_code: bool,
) -> TrainingResult:
    """Do what `lightning_app.train` documents. On other ranks than 0, it ends the process."""
    if isinstance(overrides, str):
        raise ConfigError(f"overrides takes a list of KEY=VALUE strings; got {overrides!r}.")
    override_values, object_values = parse_overrides(overrides), _get_object_values(objects)
    file = None if config_file is None else Path(config_file)
    settings = compose_settings(overrides, file, object_values, trust_code)
    # Whoever passes their own network or head also trusts the runs that they resume with it.
    # A config file can only describe a Python object, so only its import paths count.
    passed_code = list_targets(select_model_sections(object_values | override_values))
    file_code = list_import_paths(select_model_sections(settings)) if file else set()
    has_user_code = bool(passed_code or file_code)
    context = CommandContext(objects, trust_code, trust_resumed_runs=trust_code or has_user_code)
    try:
        settings = _adapt_to_device_and_data(resolve_image_size(settings), context)
        plan = plan_runs(settings, objects)
        if build_trainer(plan[0].config).world_size > 1:  # It checks that the devices exist.
            claim_worker_processes()
        if not is_rank_zero():
            _run_on_worker_rank(plan, context)
            raise SystemExit(0)
        result = _run_on_rank_zero(plan, settings, override_values, context)
    except NetworkError as error:
        raise ConfigError(str(error)) from error
    leaderboards = [
        leaderboard for run in result.runs.values() for leaderboard in (run, *run.compared.values())
    ]
    if failed := sorted({name for leaderboard in leaderboards for name in leaderboard.failed}):
        failure = HeadFitError(
            f"These heads failed: {', '.join(failed)}. The other classifiers are saved."
        )
        failure.result = result
        raise failure
    return result


def _get_object_values(objects: UserObjects) -> Settings:
    """One of Headway's own data modules also contributes the settings that it was built with."""
    values = objects.to_values()
    if isinstance(objects.datamodule, ImageDataModule):
        own = objects.datamodule.settings.model_dump(exclude_unset=True, exclude={"kind"})
        values |= flatten_settings(own, "data.")
    return values


def _adapt_to_device_and_data(settings: Settings, context: CommandContext) -> Settings:
    if not settings["adapt"]:
        return settings
    config = parse_section(Config, settings)
    has_gpu = build_trainer(config).strategy.root_device.type == "cuda"
    if config.run_dir and is_rank_zero():  # Before the images are decoded.
        require_available(Path(config.run_dir), config.resume)
    data = context.data_provider.load_data(config)
    image_count = len(set(data.duplicate_groups[data.splits["train"]].tolist()))
    settings, context.notes = adapt_settings(settings, has_gpu, image_count, context.objects)
    return settings


def _run_on_worker_rank(plan: list[PlannedRun], context: CommandContext) -> None:
    for run in plan:
        directory = Path(run.config.run_dir or ".") / run.subdirectory
        if needs_training(run.config, directory):
            execute_run(run, directory, context)


def _run_on_rank_zero(
    plan: list[PlannedRun], settings: Settings, override_values: Settings, context: CommandContext
) -> TrainingResult:
    config, summary = plan[0].config, None
    title = f"{config.data.kind}_{config.model.kind}"
    root = Path(config.run_dir) if config.run_dir else create_run_directory(title)
    try:
        with lock_run_directory(root, config.resume):
            for run in plan:
                _check_stored_state(run.config, root / run.subdirectory, context)
            _warn_of_unused_settings(plan, override_values, context)
            if not all(_is_finished(root / run.subdirectory) for run in plan):
                start_run(root, settings)
            runs = _execute_plan(plan, root, context)
            if len(runs) > 1:
                summary = RepeatSummary.from_results(list(runs.values()))
                write_json(root / SUMMARY, summary.to_dict())
                log_repeat_summary(summary)
    except (KeyboardInterrupt, SystemExit):
        if root.exists():
            log_info(
                f"Stopped. To continue: {_format_resume_advice(root, settings, context.objects)}"
            )
        raise
    log_info(f"Saved in {root}. For the details, open {plan[0].subdirectory / REPORT} there.")
    return TrainingResult(root, runs, summary, context.trust_resumed_runs)


def _format_resume_advice(root: Path, settings: Settings, objects: UserObjects) -> str:
    overrides = [f"run_dir={root}", "resume=true"]
    if objects != NO_OBJECTS:
        return f"repeat the call with the further overrides {overrides}"
    options = ["--trust-code"] if list_targets(settings) else []
    return shlex.join(["headway", "train", *overrides, *options])


def _execute_plan(
    plan: list[PlannedRun], root: Path, context: CommandContext
) -> dict[Path, Results]:
    """Return each seed's results, which include those of its compared variants."""
    runs: dict[Path, Results] = {}
    for run, next_run in zip(plan, [*plan[1:], None], strict=True):
        directory = root / run.subdirectory
        log_info(f"Run directory: {directory}")
        if not _is_finished(directory):
            with nullcontext() if directory == root else lock_run_directory(directory, resume=True):
                if directory != root:
                    start_run(directory, run.settings)
                execute_run(run, directory, context)
        if run.variant is None:
            main_directory, main_results = directory, Results.read(directory)
            runs[main_directory], compared = main_results, {}
        else:
            compared[run.variant] = Results.read(directory), run.overrides
            main_results.add_comparison(run.variant, compared[run.variant][0])
            add_comparisons_to_report(main_directory, compared)
            main_results.write(main_directory)
        if next_run is None or next_run.variant is None:
            log_leaderboard(main_results)
    return runs


def _check_stored_state(config: Config, directory: Path, context: CommandContext) -> None:
    """Refuse a damaged run, or one whose data has changed, before anything is written."""
    fingerprint: str | None
    if (directory / MODEL / MANIFEST).exists() or (directory / RESULTS).exists():
        fingerprint = SavedModel.open(
            directory, context.trust_resumed_runs
        ).manifest.data_fingerprint
    else:
        fingerprint = verify_checkpoints(directory, context.trust_code)
    if fingerprint:
        require_same_data(
            context.data_provider.load_data(config, directory), fingerprint, directory
        )


def _warn_of_unused_settings(
    plan: list[PlannedRun], override_values: Settings, context: CommandContext
) -> None:
    first_seed = plan[: 1 + len(plan[0].config.compare or {})]
    checks = [
        (override_values, first_seed),
        *((parse_overrides(run.overrides), [run]) for run in first_seed),
    ]
    for values, runs in checks:
        splits = context.data_provider.list_given_splits(runs[0].config) if values else []
        for key, reason in find_unused_settings(
            values, [run.config for run in runs], splits
        ).items():
            log_warning(f"Warning: {key} has no effect, because {reason}.")


def _is_finished(directory: Path) -> bool:
    return (directory / RESULTS).exists() and not Results.read(directory).failed
