"""TRL's own rollout worker and trainer, on a CPU."""

import queue
from contextlib import contextmanager
from types import SimpleNamespace

import torch
import trl
from accelerate import PartialState
from datasets import Dataset
from peft import LoraConfig
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from builders.tokenizer import tiny_tokenizer
from tests.trainer.helpers import low
from trl_multiadv import async_loop, rewards


def chats(count=8, **columns):
    return Dataset.from_list([{"prompt": [{"role": "user", "content": f"q{row}"}], **columns} for row in range(count)])


def make_config(folder, url="http://127.0.0.1:9", **options):
    defaults = {"num_generations": 4, "max_completion_length": 6, "max_concurrent_rollouts": 4}
    defaults |= {"use_cpu": True, "bf16": False, "report_to": [], "disable_tqdm": True}
    return trl.AsyncGRPOConfig(str(folder), vllm_server_base_url=url, **defaults | options)


def loop_arguments(functions, tokenizer=None, **more):
    tokenizer = tokenizer or tiny_tokenizer()
    given = {"model_name": "tiny", "dataset": chats(), "reward_funcs": functions, "processing_class": tokenizer}
    return given | {"eos_token_ids": [tokenizer.eos_token_id], **more}


def make_loop(loop_class, folder, functions, version=1, tokenizer=None):
    """In this process, for a test that hands it groups itself."""
    PartialState()
    shared = dict.fromkeys(["rollout_buffer", "token_allowance", "heartbeat_value", "failed_event"])
    shared |= {"exception_info_queue": None, "metrics_queue": queue.Queue()}
    shared["model_version_value"] = SimpleNamespace(value=version)
    loop = loop_class(config=make_config(folder), **loop_arguments(functions, tokenizer), **shared)
    loop._loop.run_until_complete(loop.setup())
    return loop


def score(loop, texts=("a", "b", "c", "d"), **columns):
    """The samples that TRL would train on."""
    from trl.trainer import async_grpo_trainer as module

    prompt, size = [{"role": "user", "content": "q"}], len(texts)
    before = loop.tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False)
    ids = [loop.tokenizer.encode(text) for text in texts]
    turns = [[{"role": "assistant", "content": loop.tokenizer.decode(each, skip_special_tokens=True)}] for each in ids]
    rollouts = [module.Rollout([], each, [module.TurnRecord(before, each, [0.0] * len(each))]) for each in ids]
    sequences = [module._chain_to_sequences(each)[0] for each in rollouts]
    none, zeros = [None] * size, [0] * size
    group = module.RolloutGroup([prompt] * size, columns, turns, ids, sequences, zeros, zeros, 1, 0, 7, none, none)
    return loop._loop.run_until_complete(loop._score_group(group))


@contextmanager
def running_worker(loop_class, config, **arguments):
    from trl.trainer.async_grpo_trainer import AsyncRolloutWorker

    PartialState()
    worker = AsyncRolloutWorker(config, loop_cls=loop_class, **arguments)
    worker.update_model_version(1)
    worker.start()
    try:
        yield worker
    finally:
        worker.token_allowance.value = 0
        worker._stop_event_mp.set()
        while worker._process.is_alive():  # A process cannot end while what it has queued is unread.
            for each in (worker.rollout_buffer, worker.metrics_queue):
                while not each.empty():
                    each.get()
            worker._process.join(0.05)
        worker.stop()


def take(worker, count):
    samples = []
    while len(samples) < count:
        try:
            samples.append(worker.rollout_buffer.get(timeout=0.5))
        except queue.Empty:
            worker.check_health(300)
    return samples


def _varlen_attention(query, key, value, cu_seqlens_q, cu_seqlens_k, softmax_scale, **_):
    parts = zip(
        *(
            x.tensor_split(ends[1:-1].tolist())
            for x, ends in ((query, cu_seqlens_q), (key, cu_seqlens_k), (value, cu_seqlens_k))
        ),
        strict=True,
    )
    outputs = []
    for part in parts:
        mask = causal_lower_right(len(part[0]), len(part[1]))._materialize()
        heads_first = [each.transpose(0, 1) for each in part]
        outputs.append(scaled_dot_product_attention(*heads_first, mask, scale=softmax_scale, enable_gqa=True))
    return torch.cat(outputs, 1).transpose(0, 1)


def make_trainer(monkeypatch, model, config):
    """TRL asks a GPU for its name and for an attention kernel, for which PyTorch's stands in. The rest is its own."""
    monkeypatch.setattr("trl.trainer.async_grpo_trainer.get_peak_flops_per_device", lambda *_: None)
    kernel = SimpleNamespace(flash_attn_varlen_func=_varlen_attention)
    monkeypatch.setattr("trl.trainer.async_grpo_trainer._flash_attn", lambda: kernel)

    class Trainer(trl.AsyncGRPOTrainer):
        loop_cls = async_loop(reward_targets={"low": {"at_least": 0.99}}, log_reward_text=True)

    adapter = LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM")
    return Trainer(model, [low, rewards.token_count()], config, chats(), peft_config=adapter)
