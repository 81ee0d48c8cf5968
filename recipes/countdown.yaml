# Countdown puzzles with the shrinkage baseline (arXiv 2511.03710), which wants many prompts a step.
# For one GPU. Needs pip install reasoning-gym.
#   trl-multiadv train --config countdown
model_name_or_path: Qwen/Qwen2.5-1.5B-Instruct
use_peft: true
lora_r: 32

dataset_name: task:countdown
task_kwargs: {size: 4000, min_numbers: 3, max_numbers: 4, max_value: 50, min_target: 10, max_target: 100}
eval_size: 200

estimator: shrinkage
rewards:
  - {name: correct, use: puzzle_accuracy, partial_credit: false}

num_generations: 4
gradient_accumulation_steps: 32     # 64 prompts × 4 completions a step, on each device
per_device_eval_batch_size: 64
max_completion_length: 1024
learning_rate: 2e-5
lr_scheduler_type: constant
max_steps: 200
