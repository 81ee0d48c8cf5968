# Competition math in which only a right answer earns the length reward: the conditioned reward of GDPO
# (arXiv 2601.05242). For one GPU.
#   trl-multiadv train --config math_length_conditioned
model_name_or_path: deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B
use_peft: true
lora_r: 32

dataset_name: agentica-org/DeepScaleR-Preview-Dataset
prompt_column: problem
# The model's makers advise against a system prompt.
prompt_template: '{problem} Reason step by step, and put the final answer in \boxed{}.'
eval_size: 128

rewards:
  - {name: correct, use: math_accuracy}
  - {name: short, use: length_budget, max_tokens: 4000, only_if: correct}

per_device_train_batch_size: 2
per_device_eval_batch_size: 32
max_completion_length: 8000
learning_rate: 2e-5
lr_scheduler_type: constant
max_steps: 500

# For --use_vllm true, which is advisable at this length.
vllm_max_model_length: 10240        # The longest prompt plus max_completion_length.
