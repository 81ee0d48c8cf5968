# Add two numbers below 100, after learning from a larger model. See docs/recipes.md.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true

dataset_name: task:arithmetic
system_prompt: Be brief.
eval_size: 64
eval_greedy: false

warm_start: {teacher: HuggingFaceTB/SmolLM2-360M-Instruct, steps: 8}
rewards:
  - {name: correct, use: math_accuracy}

num_generations: 4
num_generations_eval: 2
per_device_train_batch_size: 16
gradient_accumulation_steps: 1      # 4 prompts × 4 completions a step, to be quick on a CPU
per_device_eval_batch_size: 64
max_completion_length: 20
learning_rate: 3e-4
max_steps: 24
activation_checkpointing: false
logging_steps: 4
