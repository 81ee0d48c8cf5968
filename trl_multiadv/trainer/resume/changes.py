"""A setting that changes on a resume is applied or refused. The Trainer would let the checkpoint's value win."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from torch.optim.lr_scheduler import LambdaLR
from trl import GRPOConfig

from ...credentials import without_credentials
from ...runs import checkpoints
from ..attach.adapter import SavingView
from ..attach.libraries import Config
from ..attach.saved_adapter import CONFIG_FILE

# An adapter's settings as a recipe names them, and as PEFT does. PEFT rewrites the layers' when the model loads.
_SCALE = {"lora_r": "r", **{name: name for name in ("lora_alpha", "use_rslora", "use_dora")}}
_LAYERS = {f"lora_{name}": name for name in ("target_modules", "target_parameters", "modules_to_save")}
_ADAPTER = _SCALE | _LAYERS | {name: name for name in ("peft_type", "rank_pattern", "alpha_pattern")}
# The checkpoint's weights, or its state, only have a meaning under these.
_MODEL = ("model_name_or_path", "model_revision", "use_peft", *_ADAPTER)
_STATE = ("optim", "optim_args", "optim_target_modules", "metric_for_best_model", "greater_is_better")
_RATES = ("learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon")
_SCHEDULE = ("lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps")
_ADAPTIVE_SCHEDULES = {"reduce_lr_on_plateau", "greedy"}


def training_settings(args: GRPOConfig) -> dict[str, object]:
    """The settings that the Trainer's own files in a checkpoint depend on, as they read back from JSON."""
    settings = {name: getattr(args, name) for name in (*_STATE, *_RATES, *_SCHEDULE, "entropy_coef", "seed")}
    settings = json.loads(json.dumps(without_credentials(settings), default=repr))
    return settings | {"optim": str(settings["optim"]).removesuffix("_fused")}  # Only the kernel differs.


def check_changes(
    checkpoint: Path, args: GRPOConfig, adapter: Config | None, of_recipe: Mapping[str, str] | None = None
) -> None:
    """Refuse the changes that cannot be applied.

    Before the model loads, `of_recipe` describes the keys that differ from the run's. It serves where the checkpoint
    cannot tell.
    """
    saved: dict[str, object] = (checkpoints.read_state(checkpoint) or {}).get("settings", {})
    saved |= _saved_model(checkpoint)
    now = training_settings(args) | _of_adapter(adapter.to_dict() if adapter else None)
    known = [key for key in now if key in saved and (of_recipe is None or key not in _LAYERS)]
    changed = {key: text for key, text in (of_recipe or {}).items() if key not in known}
    changed |= {key: f"{key} was {saved[key]!r} and is now {now[key]!r}" for key in known if saved[key] != now[key]}

    fixed = {*_MODEL, *_STATE} - (set() if adapter else set(_ADAPTER))
    if args.use_adaptive_entropy:
        fixed.add("entropy_coef")
    adaptive = _ADAPTIVE_SCHEDULES & {saved.get("lr_scheduler_type"), now["lr_scheduler_type"]}
    if adaptive or args.deepspeed_plugin or str(now["optim"]).endswith("layerwise"):  # These keep the rate themselves.
        fixed |= {*_RATES, *_SCHEDULE}
    if refused := [text for key, text in changed.items() if key in fixed]:
        raise ValueError(
            f"Cannot resume from {checkpoint}: {'; '.join(refused)}. What the checkpoint holds depends on that. "
            "Restore it, or give the checkpoint as the model to start a new run from its weights."
        )


@contextmanager
def current_settings_kept(trl: SavingView) -> Iterator[None]:
    """Within this the Trainer loads its optimizer and schedule. Their progress stays, under today's settings."""
    schedule: LambdaLR = getattr(trl.lr_scheduler, "scheduler", trl.lr_scheduler)
    plain = isinstance(schedule, LambdaLR) and not trl.args.deepspeed_plugin
    names = ("initial_lr", "weight_decay", "betas", "eps")
    fresh = trl.optimizer.param_groups if plain else []
    wanted = [{name: each[name] for name in names if name in each} for each in fresh]
    yield
    trl.state.compute_steps(trl.args, trl.state.max_steps)  # How often to log, evaluate and save.
    if plain:
        groups = trl.optimizer.param_groups  # Loading has replaced them.
        for group, own, factor in zip(groups, wanted, schedule.lr_lambdas, strict=True):
            group.update(own, lr=own["initial_lr"] * factor(schedule.last_epoch))
        rates = {"base_lrs": [each["initial_lr"] for each in groups], "_last_lr": [each["lr"] for each in groups]}
        schedule.load_state_dict(schedule.state_dict() | rates)


def _saved_model(checkpoint: Path) -> dict[str, object]:
    """Empty for a sharded checkpoint, which has neither file."""
    if (checkpoint / CONFIG_FILE).is_file():
        return _of_adapter(json.loads((checkpoint / CONFIG_FILE).read_bytes()))
    return _of_adapter(None) if (checkpoint / "config.json").is_file() else {}


def _of_adapter(config: Mapping[str, object] | None) -> dict[str, object]:
    values = {key: config[name] or None for key, name in _ADAPTER.items() if config and name in config}
    ordered = {key: sorted(value) for key, value in values.items() if isinstance(value, set | list | tuple)}
    return {"use_peft": config is not None, **values, **ordered}
