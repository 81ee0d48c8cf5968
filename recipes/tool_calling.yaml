# Tool calling, rewarded for format and accuracy, after GDPO (arXiv 2601.05242), on the data of ToolRL
# (Qian et al., arXiv 2504.13958). For one GPU. --dataset_name also takes ToolRL's own Parquet files.
#   trl-multiadv train --config tool_calling
model_name_or_path: Qwen/Qwen2.5-1.5B-Instruct
use_peft: true
lora_r: 32

dataset_name: emrecanacikgoz/ToolRL
system_column: instruction          # Lists each row's tools.
prompt_column: input
column_mapping: {output: reference}
eval_size: 64

rewards:
  - {name: format, use: tool_call_format}       # 0 or 1
  - {name: accuracy, use: tool_call_accuracy, penalize_extra_calls: false}   # -3 to 3, by ToolRL's own formula

num_generations: 4
per_device_train_batch_size: 4
gradient_accumulation_steps: 32     # 32 prompts × 4 completions a step, on each device
per_device_eval_batch_size: 32
max_completion_length: 1024
learning_rate: 2e-5
lr_scheduler_type: constant
max_steps: 100
