# The quickstart's task, learnt from the untrained model's own samples, with nothing generated for training:
#   trl-multiadv train --config quickstart --learning_rate 0 --eval_size 0 --log_reward_text --output_dir runs/untrained
#   trl-multiadv train --config recorded
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true
lora_r: 8
lora_alpha: 16

recorded_rollouts: runs/untrained

dataset_name: task:arithmetic       # For the held-out prompts, and the answers that a new reward may need.
task_kwargs: {max_operand: 19}
system_prompt: Be brief.
eval_size: 32

rewards:                            # Both names are in the dump, so these functions score only held-out completions.
  - {name: correct, use: math_accuracy}
  - {name: format, use: regex_format, pattern: '^\d+ ?\+ ?\d+ = \d+\.?$'}

num_generations: 4                  # For each held-out prompt. Recorded groups keep their own sizes.
per_device_train_batch_size: 16
gradient_accumulation_steps: 1
per_device_eval_batch_size: 64
max_completion_length: 16
learning_rate: 5e-4
num_train_epochs: 1
activation_checkpointing: false
logging_steps: 1
