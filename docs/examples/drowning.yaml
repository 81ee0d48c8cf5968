# A reward from 0 to 100 beside a reward of 0 or 1. See the worked case in docs/diagnostics.md.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true
lora_r: 8
lora_alpha: 16

dataset_name: task:arithmetic
task_kwargs: {max_operand: 19}
system_prompt: Be brief.
eval_size: 32
eval_greedy: false

rewards:
  - {name: correct, use: math_accuracy}
  - {name: brevity, use: "brevity.py:brevity"}

num_generations: 4
per_device_train_batch_size: 16
gradient_accumulation_steps: 1      # 4 prompts × 4 completions a step, to be quick on a CPU
per_device_eval_batch_size: 64
max_completion_length: 20
learning_rate: 5e-4
max_steps: 30
activation_checkpointing: false
logging_steps: 1
