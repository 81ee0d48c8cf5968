# The best accuracy, with 90% of answers in one line and at most 10.5 tokens on average. No weights to choose.
#   trl-multiadv train --config targets
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true
lora_r: 8
lora_alpha: 16

dataset_name: task:arithmetic       # "What is 17+5?"
task_kwargs: {max_operand: 19}
system_prompt: Be brief.
eval_size: 32
eval_greedy: false

rewards:
  - {name: correct, use: math_accuracy}
  - {name: format, use: regex_format, pattern: '^\d+ ?\+ ?\d+ = \d+\.?$', at_least: 0.9}   # "17 + 5 = 22"
  - {name: tokens, use: token_count, at_most: 10.5}
validation_size: 64

num_generations: 4
per_device_train_batch_size: 16
gradient_accumulation_steps: 1      # 4 prompts × 4 completions a step, to be quick on a CPU
per_device_eval_batch_size: 64
max_completion_length: 16
learning_rate: 5e-4
max_steps: 30
activation_checkpointing: false
logging_steps: 1
