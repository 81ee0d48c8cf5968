# List a ticket's seven key words in a fixed order, which the model never does at first. See docs/recipes.md.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true

dataset_name: tickets.csv
system_prompt: Be brief.
prompt_template: "List the key words of this ticket: {ticket}"
eval_size: 64
eval_greedy: false

warm_start: {demonstrations: demonstrations.csv, steps: 12, learning_rate: 1e-3}
rewards:
  - {name: exact, use: text_match, answer_column: words}

num_generations: 4
num_generations_eval: 2
per_device_train_batch_size: 16
gradient_accumulation_steps: 1      # 4 prompts × 4 completions a step, to be quick on a CPU
per_device_eval_batch_size: 64
max_completion_length: 16
learning_rate: 2e-4
max_steps: 40
activation_checkpointing: false
logging_steps: 4
