# Summarise support tickets: keep their key words, within a budget of tokens. See docs/tutorial.md.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true
lora_r: 8
lora_alpha: 16

dataset_name: tickets.csv           # make_tickets.py made these up.
system_prompt: Be brief.
prompt_template: "Summarize this ticket: {ticket}"
eval_size: 64
eval_greedy: false

rewards:
  - {name: kept, use: "kept.py:kept"}
  - {name: tokens, use: token_count, at_most: 18}

num_generations: 4
num_generations_eval: 1
per_device_train_batch_size: 16
gradient_accumulation_steps: 1      # 4 prompts × 4 completions a step, to be quick on a CPU
per_device_eval_batch_size: 64
max_completion_length: 32
learning_rate: 5e-4
max_steps: 40
activation_checkpointing: false
logging_steps: 4
log_reward_text: true               # For the report's examples.
