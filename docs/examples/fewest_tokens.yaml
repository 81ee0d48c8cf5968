# As few tokens as possible, with at least 60% of the sums right. Saying nothing is the easy way to be short.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true
lora_r: 8
lora_alpha: 16

dataset_name: task:arithmetic
task_kwargs: {max_operand: 19}
system_prompt: Be brief.
eval_size: 64
eval_greedy: false

rewards:
  - {name: tokens, use: token_count, weight: -1}
  - {name: correct, use: math_accuracy, at_least: 0.6}

num_generations: 4
num_generations_eval: 2
per_device_train_batch_size: 16
gradient_accumulation_steps: 1      # 4 prompts × 4 completions a step, to be quick on a CPU
per_device_eval_batch_size: 64
max_completion_length: 20
learning_rate: 5e-4
max_steps: 30
activation_checkpointing: false
logging_steps: 1
