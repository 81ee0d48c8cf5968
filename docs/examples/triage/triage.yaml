# Sort support tickets into three categories, as short, valid JSON. See docs/tutorial.md.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true
lora_r: 8
lora_alpha: 16
lora_dropout: 0.0
lora_target_modules: all-linear

dataset_name: tickets.csv           # A language model wrote these tickets and their labels.
eval_size: 24
shuffle_dataset: false              # The file takes the categories in turn, which keeps small batches mixed.
system_prompt: Reply in JSON only.
prompt_template: |-
  {"category": "shipping"}
  {"category": "login"}
  {"category": "billing"}
  Which JSON line fits "{ticket}"

rewards:
  - {name: correct, use: json_field, field: category, answer_column: category}
  - {name: valid, use: json_schema, schema: ticket.json, at_least: 0.9}
  - {name: tokens, use: token_count, at_most: 9}

num_generations: 8
num_generations_eval: 4
per_device_train_batch_size: 32     # completions: 4 prompts × 8
per_device_eval_batch_size: 64
max_completion_length: 16
learning_rate: 5e-4
max_steps: 30
activation_checkpointing: false

logging_steps: 3
log_reward_text: true               # For the report's examples.
save_strategy: "no"
