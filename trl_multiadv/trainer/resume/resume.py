"""Make a resumed run the same as an uninterrupted one."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from accelerate.utils import gather_object, send_to_device

from ...credentials import without_credentials
from ...runs import checkpoints
from ...runs.files import TRAINER_STATE_FILE, trainer_state
from ..attach.adapter import TRL
from ..pipeline import Pipeline
from ..setup import Setup
from .changes import check_changes, training_settings


class Resume:
    """Saves and restores the stages' state, and TRL's position in the data and in its batch."""

    def __init__(self, trl: TRL, setup: Setup, pipeline: Pipeline) -> None:
        self._trl, self._setup = trl, setup
        self._parts, self._learning, self._record = pipeline.stateful, pipeline.learning, pipeline.record
        self._epochs_done = self.steps_done = 0
        self.reseeded = False
        self.notes: dict[str, object] = {}  # They go into each checkpoint's state, for others to read.

    def start(self, request: str | Path | bool | None) -> str | None:
        """Restore what `request` names, or start afresh. Returns the checkpoint for the Trainer to load."""
        checkpoint = self._find(request) if request else None
        progress: dict[str, float] = {}
        if checkpoint:
            checkpoints.check_steps_left(checkpoint, self._trl.args)
            adapter = getattr(self._trl.unwrap(self._trl.model), "active_peft_config", None)
            check_changes(checkpoint, self._trl.args, adapter)
            progress = trainer_state(checkpoint)
        self._epochs_done, self.steps_done = int(progress.get("epoch") or 0), int(progress.get("global_step", 0))
        self._restore(checkpoint)
        return str(checkpoint) if checkpoint else None

    def epochs_to_run(self, epochs: int, max_steps: int) -> int:
        if self.steps_done > max_steps:  # Less data or a larger batch has made the epochs shorter.
            raise ValueError(
                f"The checkpoint is at step {self.steps_done}, past the last, {max_steps}: no step is left."
            )
        # The loop looks at max_steps only after a step, so from the last step's checkpoint it would take one too many.
        return 0 if self.steps_done == max_steps else epochs

    def skip_epochs(self, sampler: Iterable[int]) -> None:
        # TRL's sampler draws each epoch's order from a generator that no checkpoint holds, so a resumed run would get
        # the first epoch's order again. Beginning an epoch makes that draw.
        for _ in range(self._epochs_done):
            next(iter(sampler), None)

    @contextmanager
    def saving(self, trial: object) -> Iterator[None]:
        """Ours goes first: the Trainer ends by writing its own state, and then deletes older checkpoints."""
        trl = self._trl
        checkpoint = Path(trl.output_dir(trial)) / f"checkpoint-{trl.state.global_step}"
        # A checkpoint can fall between two steps that train on one batch, which the older weights generated.
        unfinished = trl.micro_steps % (trl.args.steps_per_generation * trl.num_iterations) != 0
        batches = gather_object([send_to_device(trl.micro_batches, "cpu")]) if unfinished else None
        state = {
            **self.notes,
            "settings": self._settings(),
            "micro_steps": trl.micro_steps,
            "batches": self._record.batches,
            "has_batch": unfinished,
            **{name: part.state_dict() for name, part in self._parts.items()},
        }
        with checkpoints.writing_to(checkpoint):
            if trl.args.should_save:
                (checkpoint / TRAINER_STATE_FILE).unlink(missing_ok=True)
                checkpoints.write_state(checkpoint, state)
                for name, part in self._learning.items():
                    checkpoints.write_tensors(checkpoint, name, part.state_dict())
                if unfinished:
                    checkpoints.write_tensors(checkpoint, "batch", batches)
            trl.accelerator.wait_for_everyone()
            yield
            if trl.args.should_save and checkpoint.is_dir():
                checkpoints.write_state(checkpoint, state | {"files": checkpoints.file_sizes(checkpoint)})

    def _find(self, request: str | Path | bool) -> Path:
        self._trl.accelerator.wait_for_everyone()
        if isinstance(request, bool):
            folder = self._trl.args.output_dir
            if (found := checkpoints.last_complete_checkpoint(folder)) is None:
                raise ValueError(f"There is no complete checkpoint to resume from in {folder}.")
            return Path(found)
        if reason := checkpoints.defect(Path(request)):
            raise ValueError(f"Cannot resume from {request}: {reason}. Pass True to take the last complete checkpoint.")
        return Path(request)

    def _restore(self, checkpoint: Path | None) -> None:
        trl, warn = self._trl, self._record.warn
        state = (checkpoints.read_state(checkpoint) if checkpoint else None) or {}
        for name, part in self._parts.items():
            part.load_state_dict(state.get(name, {}))
        for name, part in self._learning.items():
            part.load_state_dict(checkpoints.read_tensors(checkpoint, name) if checkpoint else {})
        trl.micro_steps, trl.micro_batches = 0, None
        earlier: dict[str, object] = state.get("settings", {})
        self.reseeded = earlier.get("seed", trl.args.seed) != trl.args.seed
        self._record.rewind(self.steps_done, state.get("batches", 0))
        if checkpoint is None:
            return
        if not state:
            warn(f"{checkpoint} was not saved by trl-multiadv, so its rewards and estimator are unknown.")
            return

        saved, current = (
            {"reward_targets": None, "recorded": None, **without_credentials(state["settings"])},
            self._settings(),
        )
        if changes := [f"{key} {saved[key]} is now {current[key]}" for key in saved if saved[key] != current[key]]:
            warn(f"Resuming from {checkpoint} with other settings than it had: {'; '.join(changes)}.")
        if saved["batching"] != current["batching"] or trl.args.ignore_data_skip:
            return
        # With None here, TRL would generate afresh and guess its position from the number of optimizer steps.
        trl.micro_steps, trl.micro_batches = state["micro_steps"], []
        if state["has_batch"] and any(saved[key] != current[key] for key in ("loss", "recorded")):
            trl.micro_batches = None  # The saved batch lacks what another loss needs.
        elif state["has_batch"]:
            batches = checkpoints.read_tensors(checkpoint, "batch")
            trl.micro_batches = send_to_device(batches[trl.accelerator.process_index], trl.device)

    def _settings(self) -> dict[str, object]:
        """What a resumed run should share with the checkpoint, as it reads back from JSON."""
        args, options = self._trl.args, self._setup.options
        batching = ("per_device_train_batch_size", "gradient_accumulation_steps", "steps_per_generation")
        settings = {
            **training_settings(args),
            "rewards": self._setup.names,
            "reward_weights": [float(f"{weight:.7g}") for weight in self._trl.reward_weights.tolist()],
            "estimator": self._setup.estimator.name,
            "estimator_kwargs": options.estimator_kwargs or {},
            "reward_schedules": options.reward_schedules,
            "reward_noise": options.reward_noise,
            "task_shares": options.task_shares,
            "reward_targets": options.reward_targets,
            "kl_at_most": options.kl_at_most,
            "dynamic_sampling": options.dynamic_sampling,
            "recorded": options.recorded_rollouts and {"rollouts": options.recorded_rollouts, "beta": args.beta},
            "loss": {"loss_type": args.loss_type, "kl": args.beta != 0},
            "batching": {
                key: getattr(args, key) for key in (*batching, "num_generations", "num_iterations", "world_size")
            },
        }
        return json.loads(json.dumps(without_credentials(settings), default=lambda value: type(value).__name__))
