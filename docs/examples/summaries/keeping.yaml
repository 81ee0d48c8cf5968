# summaries.yaml, while the answers to everyday prompts stay as they were. See docs/targets.md.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true
lora_r: 8
lora_alpha: 16

mixture:
  tickets: {dataset_name: tickets.csv, prompt_template: "Summarize this ticket: {ticket}"}
  chat: {dataset_name: everyday.csv, rewards: [], share: 0.25}
kl_at_most: {chat: 0.02}
system_prompt: Be brief.
eval_size: 64
eval_greedy: false

rewards:
  - {name: kept, use: "kept.py:kept"}
  - {name: tokens, use: token_count, at_most: 18}

num_generations: 4
num_generations_eval: 1
per_device_train_batch_size: 20
gradient_accumulation_steps: 1      # 4 tickets and 1 everyday prompt a step
per_device_eval_batch_size: 64
max_completion_length: 32
learning_rate: 5e-4
max_steps: 40
activation_checkpointing: false
logging_steps: 4
