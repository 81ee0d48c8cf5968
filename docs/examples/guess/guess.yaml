# Win a guessing game, with few invalid moves. See docs/agents.md.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true

dataset_name: games.csv
system_prompt: Reply with one word.
prompt_template: "Words: {words}. Pick one word."
eval_size: 96
eval_greedy: false

conversation: "guess.py:Guess"
rewards:
  - {name: won, use: conversation, score: won}
  - {name: invalid, use: conversation, score: invalid, at_most: 0.1}

num_generations: 4
num_generations_eval: 1
per_device_train_batch_size: 16
gradient_accumulation_steps: 1      # 4 prompts × 4 conversations a step, to be quick on a CPU
per_device_eval_batch_size: 64
max_completion_length: 40
learning_rate: 5e-4
max_steps: 50
activation_checkpointing: false
logging_steps: 5
log_reward_text: true               # For the report's transcripts.
