# Code with three rewards, after GDPO (arXiv 2601.05242): tests passed, a short solution where all pass, and no
# error. For one GPU. It runs the model's code on this machine, confined by bubblewrap or Landlock.
#   trl-multiadv train --config code
model_name_or_path: Qwen/Qwen2.5-1.5B-Instruct
use_peft: true
lora_r: 32

dataset_name: task:code             # Or any data with a `tests` column.
task_kwargs: {steps: 4, size: 4000}
eval_size: 128

rewards:
  - {name: tests, use: code_tests}
  - {name: short, use: length_budget, max_tokens: 200, only_if: tests}
  - {name: bug_free, use: code_bug_free}

gradient_accumulation_steps: 16     # 16 prompts × 8 completions a step, on each device
per_device_eval_batch_size: 64
max_completion_length: 768
learning_rate: 2e-5
lr_scheduler_type: constant
max_steps: 200
