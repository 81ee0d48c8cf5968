# Teach a 135M model to add two numbers and to answer in one line, in a few minutes on a CPU:
#   trl-multiadv train --config quickstart
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true
lora_r: 8
lora_alpha: 16

dataset_name: task:arithmetic       # "What is 17+5?"
task_kwargs: {max_operand: 19}
system_prompt: Be brief.
eval_size: 32

rewards:
  - {name: correct, use: math_accuracy}
  - {name: format, use: regex_format, pattern: '^\d+ ?\+ ?\d+ = \d+\.?$'}   # "17 + 5 = 22", and nothing else

num_generations: 4
per_device_train_batch_size: 16
gradient_accumulation_steps: 1      # 4 prompts × 4 completions a step, to be quick on a CPU
per_device_eval_batch_size: 64
max_completion_length: 16
learning_rate: 5e-4
max_steps: 20
activation_checkpointing: false     # The model is small, so recomputing would only cost time.
logging_steps: 1
