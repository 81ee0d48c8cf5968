"""MultiAdvTrainer: every override of TRL, each handing over to a stage."""

from collections.abc import Mapping, Sized
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from datasets import Dataset
from peft import PeftModel
from torch import Tensor, nn
from torch.utils.data import IterableDataset
from trl import GRPOConfig, GRPOTrainer
from typing_extensions import override

from ..conversations.protocol import Factory
from ..estimators.registry import EstimatorChoice
from ..fast.logprobs import LogProbs
from ..hub_kernels import kernels_on_request
from ..replacing import replaced
from ..runs.completions import Scored
from ..targets.bounds import Targets
from .attach.adapter import TRL, Tokenized, check_overrides
from .attach.adapter_files import save_beside_adapter
from .attach.environments import accept_info_from_reset, own_weights_aside, weigh_own_rewards
from .attach.hub import only_the_model
from .attach.libraries import Tokenizer
from .attach.media import readable_result
from .attach.own_sampling import own_sampling
from .attach.precision import model_preserved, restore_qlora_adapters, trained_weights
from .attach.safe_config import made_safe
from .attach.saved_adapter import check_loaded, is_adapter, with_adapter_loaded
from .attach.vllm_engine import common_draws, expire_weights, restore_seed
from .ensure.best_checkpoint import meets_targets, rank_by_fixed_weights
from .ensure.callback import Ensure
from .ensure.snapshots import Snapshots
from .ensure.validator import Validator
from .guards.finite import Finite
from .guards.stopping import Stopping
from .options.checks import check_before_loading, own_options, read_rewards
from .options.recorded import check_recorded, check_reference
from .options.validation_rows import keep_apart
from .pipeline import Pipeline
from .record.model_card import ModelCard, plain
from .resume.changes import current_settings_kept
from .resume.resume import Resume
from .sources.held_out import HeldOut, KeepRivals
from .sources.judges import Judges
from .sources.recorded.source import RecordedRollouts
from .sources.rows import NumberedRows
from .sources.scoring import Scoring
from .sources.shares import with_shares
from .speed.fast_path import FastPath


class MultiAdvTrainer(GRPOTrainer):
    """A `GRPOTrainer` that combines its rewards with an advantage estimator of your choice.

    It takes every argument of `GRPOTrainer`, with a `MultiAdvConfig` or a plain `GRPOConfig`. `model` may also be
    the folder of a saved adapter, which is then trained further.

    Args:
        estimator: a name such as "gdpo", a callable `(rewards, weights) -> Tensor`, or "package.module:function".
            It wins over the config's.
        conversation: a class with Gymnasium's `reset` and `step`, which plays the other side of each completion.
    """

    def __init__(
        self,
        model: Any,
        reward_funcs: object = None,
        args: GRPOConfig | None = None,
        train_dataset: Any = None,
        *more: Any,
        estimator: EstimatorChoice | None = None,
        conversation: Factory | None = None,
        **kwargs: Any,
    ) -> None:
        check_overrides(MultiAdvTrainer)
        # TRL adds to the list that it is given, and loads reward models into it.
        listed = reward_funcs if isinstance(reward_funcs, list | tuple) else [reward_funcs]
        functions = [] if reward_funcs is None else list(listed)
        environment, count = kwargs.get("environment_factory"), len(functions)
        setup_for = check_before_loading(
            functions, args, train_dataset, estimator, kwargs | {"conversation": conversation}
        )
        train_dataset = check_recorded(read_rewards(functions), args, train_dataset)
        check_reference(model, args, more, kwargs)
        evaluated = more[0] if more else kwargs.pop("eval_dataset", None)
        batch = (args.generation_batch_size or 1) // (args.num_generations or 1) if args else 1
        split = keep_apart(train_dataset, evaluated, own_options(args), bool(environment or conversation), batch)
        train_dataset, more = split.train, (split.evaluation, *more[1:])
        with (
            kernels_on_request(),
            own_weights_aside(args, count),
            # Ours takes its place. The Trainer's saves within a step, and then lets the run count as finished.
            replaced(args, "enable_jit_checkpoint", False) if args else nullcontext(),
            # TRL keeps a reference only where beta is not 0.
            replaced(args, "beta", args.beta or 1.0) if args and own_options(args).kl_budgets else nullcontext(),
            with_adapter_loaded(model, args, more, kwargs) as (model, later, keywords),
        ):
            given = trained_weights(model)
            super().__init__(model, functions, made_safe(args), train_dataset, *later, **keywords)

        trl = self._trl = TRL(self, MultiAdvTrainer)
        trl.beta = trl.args.beta
        restore_qlora_adapters(trl, given)
        restore_seed(trl)
        accept_info_from_reset(trl)
        if getattr(trl.model_config.get_text_config(), "num_local_experts", None) == 0:
            trl.aux_loss_enabled = False  # Granite's dense models have a router's settings, and no router.
        weigh_own_rewards(trl, environment, count)
        setup = self._setup = setup_for(read_rewards(trl.reward_funcs, trl.reward_names))
        trl.take_rewards(setup.rewards)
        self._fast = FastPath(trl)
        self._pipeline = Pipeline(trl, setup, self._fast)
        if conversation:
            self._pipeline.generation.converse_with(conversation)
        if estimator is None and not hasattr(trl.args, "estimator"):
            self._pipeline.record.announce_default()
        self._held_out = HeldOut(trl, self._pipeline.generation, bool(setup.options.kl_budget))
        validator = Validator(trl, setup, self._held_out, split.validation)
        self._ensure = self._pipeline.stateful["ensure"] = Ensure(trl, setup, self._pipeline, validator, split.lack)
        self.add_callback(self._pipeline.control)
        self.add_callback(self._ensure)
        if self.judges.rankings:
            self.add_callback(KeepRivals(trl, self._held_out, self.judges, split.validation is split.evaluation))
        rank_by_fixed_weights(trl, setup)
        self._stopping, self._finite = Stopping(trl), Finite(trl, self.warn)
        self.add_callback(self._pipeline.movement)
        self.add_callback(self._stopping)
        self._card = ModelCard(trl, setup)
        self._resume = Resume(trl, setup, self._pipeline)

    @property
    def ensured(self) -> dict[str, Any] | None:
        """After `train` with targets: whether they are `met`, `how`, and in how many `extra_steps`."""
        return self._ensure.outcome

    # What recipes need

    @property
    def targets(self) -> Targets:
        """In numbers, once `train` has measured the starting model."""
        return self._pipeline.control.targets

    @property
    def validator(self) -> Validator:
        return self._ensure.validator

    @property
    def target_method(self) -> str | None:
        return self._pipeline.control.method

    @property
    def scoring(self) -> Scoring:
        return self._pipeline.generation.scoring

    def snapshots_in(self, folder: Path) -> Snapshots:
        return Snapshots(self._trl, folder)

    def load_weights(self, path: Path) -> None:
        """Every rank must call this."""
        Snapshots(self._trl, path.parent).load({path.stem: 1.0})

    def score_held_out(self, dataset: Dataset, *, num_generations: int, greedy: bool = False, seed: int = 0) -> Scored:
        """Sample as training does, and score. Every rank must call this, and gets the same result."""
        return self._held_out.score(dataset, num_generations, greedy, seed)

    @property
    def judges(self) -> Judges:
        return self._pipeline.generation.judges

    @property
    def text_tokenizer(self) -> Tokenizer:
        return self._trl.tokenizer

    @property
    def recorded(self) -> RecordedRollouts | None:
        return self._pipeline.recorded

    def target_weights(self) -> dict[str, float]:
        return self._pipeline.prices()

    def describe_results(self, results: Mapping[str, Any]) -> None:
        """Give the model card a recipe's held-out figures, with the keys of results.json."""
        self._card.results = results

    def warn(self, message: str) -> None:
        """Say it once, and keep it for the report."""
        self._pipeline.record.warn(message)

    def keep_in_checkpoints(self, name: str, value: object) -> None:
        self._resume.notes[name] = value

    def close_vllm(self) -> None:
        self._trl.close_vllm()

    # Making a batch

    @override
    def _get_dataloader(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        indexed = isinstance(dataset, Sized) and not isinstance(dataset, IterableDataset)
        numbered = kwargs.get("is_training") and indexed and not self._trl.args.remove_unused_columns
        rows: Any = NumberedRows(dataset) if numbered else dataset
        return super()._get_dataloader(rows, *args, **kwargs)

    @override
    def _prepare_inputs(self, generation_batch: Any) -> Any:
        return self._pipeline.micro_batch(partial(super()._prepare_inputs, generation_batch))

    @override
    def _generate_and_score_completions(self, inputs: Any) -> Any:
        return self._pipeline.batch(inputs)

    @override
    def _tokenize_prompts(self, prompts: list[object]) -> Tokenized:
        return self._pipeline.generation.tokenize(prompts)

    @override
    def _generate(self, *args: Any, **kwargs: Any) -> Any:
        generated = prompts, completions, tool_masks, *_ = super()._generate(*args, **kwargs)
        self._pipeline.generation.measure(prompts, completions, tool_masks)
        return generated

    @override
    def _generate_single_turn(self, prompt_ids: Any, images: object, *args: Any, **kwargs: Any) -> Any:
        trl, stops = self._trl, self._pipeline.generation.stops
        sampling, decoding = own_sampling(trl, self.warn), partial(self._fast.decoding, images is not None)
        with sampling, stops.generating(), decoding(), common_draws(trl), model_preserved(trl):
            completions, *rest = super()._generate_single_turn(prompt_ids, images, *args, **kwargs)
        return [stops.unpadded(ids) for ids in completions], *rest

    @override
    def _get_tool_suffix_ids(self, tool_messages: list[Mapping[str, object]]) -> list[int]:
        return super()._get_tool_suffix_ids([readable_result(self._trl, each) for each in tool_messages])

    @override
    def _calculate_rewards(self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any) -> Tensor:
        return self._pipeline.generation.score(inputs, prompts, completions, completion_ids_list)

    # The loss

    @override
    def training_step(self, *args: Any, **kwargs: Any) -> Tensor:
        with self._fast.step():
            loss = super().training_step(*args, **kwargs)
        if steerer := self._pipeline.control.steerer:
            steerer.after_backward()
        return loss

    @override
    def _compute_loss(self, model: nn.Module, inputs: Any) -> Tensor:
        self._fast.begin_loss()
        return self._pipeline.loss(model, inputs)

    @override
    def _get_per_token_logps_and_entropies(
        self, model: nn.Module, input_ids: Tensor, attention_mask: Tensor, logits_to_keep: int, *args: Any, **kw: Any
    ) -> LogProbs:
        if self._held_out.skips_logprobs:  # No loss follows, so no forward pass is needed.
            return input_ids[:, -logits_to_keep:] * 0.0, None, None
        return self._fast.logprobs(model, input_ids, attention_mask, logits_to_keep, *args, **kw)

    # Evaluation and logs

    @override
    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        with self._pipeline.evaluation.randomness():
            return super().evaluate(*args, **kwargs)

    @override
    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        self._pipeline.evaluation.begin(eval_dataset)
        return super().get_eval_dataloader(eval_dataset)

    @override
    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        with self._pipeline.record.logging(self.targets):
            logs |= self._ensure.logged() if "learning_rate" in logs else {}
            super().log(logs, *args, **kwargs)

    @override
    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        name = args[0] if args else kwargs.pop("model_name", None)
        super().create_model_card(name and plain(name), *args[1:], **kwargs)
        self._card.extend(self.targets, self.ensured)

    @override
    def push_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        with only_the_model(self._trl):
            return super().push_to_hub(*args, **kwargs)

    @override
    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        with only_the_model(self._trl):
            super()._push_from_checkpoint(checkpoint_folder)

    # Checkpoints

    @override
    def train(self, resume_from_checkpoint: str | Path | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        self._pipeline.check_start()
        expire_weights(self._trl)
        checkpoint = self._resume.start(resume_from_checkpoint)
        with self._stopping.watching():
            with self._finite.watching(), self._pipeline.control.training():
                output = super().train(checkpoint, *args, **kwargs)
            self._stopping.check(partial(self._save_now, self._trl.model_wrapped, None))
        self._pipeline.finish()
        return output

    @override
    def set_initial_training_values(self, *args: Any, **kwargs: Any) -> Any:
        epochs, per_epoch, *rest, max_steps = super().set_initial_training_values(*args, **kwargs)
        last = self._ensure.most_steps(max_steps, self._resume.steps_done)
        return self._resume.epochs_to_run(max(epochs, -(-last // per_epoch)), last), per_epoch, *rest, max_steps

    @override
    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Any:
        sampler: Any = super()._get_train_sampler(*args, **kwargs)
        self._resume.skip_epochs(sampler := with_shares(sampler, self._trl, self._setup))
        return sampler

    @override
    def _get_grad_norm(self, *args: Any, **kwargs: Any) -> Any:
        self._finite.check_gradient(norm := super()._get_grad_norm(*args, **kwargs))
        return norm

    @override
    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        super()._maybe_log_save_evaluate(*args, **kwargs)
        _, _, model, trial, *_ = args
        self._stopping.check(partial(self._save_now, model, trial), trial)

    def _save_now(self, model: nn.Module, trial: object) -> None:
        self._save_checkpoint(model, trial)
        self._trl.announce_save()

    @override
    def _load_from_checkpoint(self, checkpoint: str, model: nn.Module | None = None) -> None:
        super()._load_from_checkpoint(checkpoint, model)
        if is_adapter(checkpoint) and not self._trl.is_fsdp_enabled and isinstance(self._trl.model, PeftModel):
            check_loaded(self._trl.model, Path(checkpoint))

    @override
    def _save_checkpoint(self, model: nn.Module, trial: object) -> None:
        self._finite.check_weights()
        with self._resume.saving(trial):
            super()._save_checkpoint(model, trial)

    @override
    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        return meets_targets(metrics, self.targets) and super()._determine_best_metric(metrics, trial)

    @override
    def _save(self, output_dir: str | None = None, *args: Any, **kwargs: Any) -> None:
        super()._save(output_dir, *args, **kwargs)
        save_beside_adapter(self._trl, output_dir)

    @override
    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        with current_settings_kept(self._trl) if checkpoint else nullcontext():
            super()._load_optimizer_and_scheduler(checkpoint)

    @override
    def _load_rng_state(self, checkpoint: str | None) -> None:
        if not self._resume.reseeded:
            super()._load_rng_state(checkpoint)

    @override
    def _load_best_model(self) -> None:
        super()._load_best_model()
        expire_weights(self._trl)

    @override
    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        self._trl.accelerator.wait_for_everyone()  # The last of each rank's own files.
