model_name_or_path: model
output_dir: run
use_cpu: true
use_peft: true
lora_r: 2
dataset_name: rows.jsonl
prompt_format: plain
eval_size: 4
rewards:
  - {use: "own.py:seven"}
  - {use: "own.py:letter", at_most: 0.3}
ensure_targets: true
validation_size: 8
num_generations: 4
per_device_train_batch_size: 8
steps_per_generation: 2
max_completion_length: 4
learning_rate: 0.02
max_steps: 8
logging_steps: 1
save_steps: 3
activation_checkpointing: false
disable_tqdm: true
