# DAPO (arXiv 2503.14476) on grade-school math, for one GPU: dynamic sampling, asymmetric clipping, the token-level
# loss and the soft overlong penalty.
#   trl-multiadv train --config dapo
model_name_or_path: Qwen/Qwen2.5-1.5B-Instruct
use_peft: true

dataset_name: openai/gsm8k
dataset_config: main
prompt_column: question
system_prompt: 'Reason step by step, and put the final number in \boxed{}.'
eval_size: 128

estimator: reward_sum
rewards:
  - {name: correct, use: math_accuracy, weight: 2}   # The paper's -1 or +1, less a constant that centring removes.
  - {name: overlong, use: length_budget, max_tokens: 640, soft: true, free_tokens: 512, penalty: true}

dynamic_sampling: true
dynamic_sampling_reward: correct    # Drop the groups that are all right or all wrong.
loss_type: dapo
epsilon: 0.2
epsilon_high: 0.28

gradient_accumulation_steps: 4
steps_per_generation: 16            # Four steps on each batch; with one, nothing is ever clipped.
max_completion_length: 640
learning_rate: 2e-5
lr_scheduler_type: constant
max_steps: 600
