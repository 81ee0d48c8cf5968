# An agent that learns which key goes with each symbol of a lock. See docs/agents.md.
model_name_or_path: runs/lock-start/model
dataset_name: runs/lock-start/train.jsonl
eval_dataset_name: runs/lock-start/test.jsonl
eval_greedy: false

environment: "lock.py:Lock"
max_tool_calling_iterations: 6
rewards:
  - {name: right, use: "lock.py:right_key", per: turn}
  - {name: opened, use: environment, weight: 0.5}

num_generations: 4
per_device_train_batch_size: 32
per_device_eval_batch_size: 128
max_completion_length: 44
learning_rate: 2e-3
max_steps: 24
activation_checkpointing: false
logging_steps: 4
