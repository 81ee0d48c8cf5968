# Generate with vLLM on the training GPU. Needs CUDA and the `vllm` extra.
#   trl-multiadv train --config vllm
model_name_or_path: Qwen/Qwen2.5-1.5B-Instruct
use_peft: true
lora_r: 16
lora_alpha: 32
lora_dropout: 0.0
lora_target_modules: all-linear

dataset_name: openai/gsm8k
dataset_config: main
prompt_column: question
system_prompt: 'Reason step by step, and put the final number in \boxed{}.'
eval_size: 128

estimator: gdpo
rewards:
  - {name: correct, use: math_accuracy}
  - {name: short, use: length_budget, max_tokens: 256, weight: 0.5, only_if: correct}

num_generations: 8
per_device_train_batch_size: 8
gradient_accumulation_steps: 8      # 8 prompts × 8 completions a step, on each device
max_completion_length: 512
learning_rate: 2e-5
max_steps: 300

use_vllm: true
vllm_mode: colocate
vllm_gpu_memory_utilization: 0.3    # vLLM's share of the GPU, for its copy of the weights and its cache.
vllm_max_model_length: 1024         # The longest prompt plus max_completion_length.
vllm_importance_sampling_mode: token_truncate   # TRL's sequence_mask is biased against long completions.

output_dir: runs/vllm
logging_steps: 1
save_steps: 50
save_total_limit: 2
