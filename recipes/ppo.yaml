# The quickstart's task with PPO: one completion for each prompt, and a critic in place of the group.
#   trl-multiadv train --config ppo
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true
lora_r: 8
lora_alpha: 16

dataset_name: task:arithmetic       # "What is 17+5?"
task_kwargs: {max_operand: 19}
system_prompt: Be brief.
eval_size: 32

estimator: gae
rewards:
  - {name: correct, use: math_accuracy}
  - {name: format, use: regex_format, pattern: '^\d+ ?\+ ?\d+ = \d+\.?$'}   # "17 + 5 = 22", and nothing else

num_generations: 1
num_generations_eval: 4             # Otherwise held-out prompts get one sample each, too.
per_device_train_batch_size: 16     # completions: 16 prompts × 1
per_device_eval_batch_size: 64
max_completion_length: 16
learning_rate: 5e-4
max_steps: 20
activation_checkpointing: false     # The model is small, so recomputing would only cost time.
logging_steps: 1
