# GSPO (arXiv 2507.18071) on grade-school math, for one GPU: one importance ratio per completion, not per token.
#   trl-multiadv train --config gspo
model_name_or_path: Qwen/Qwen2.5-1.5B-Instruct
use_peft: true

dataset_name: openai/gsm8k
dataset_config: main
prompt_column: question
system_prompt: 'Reason step by step, and put the final number in \boxed{}.'
eval_size: 128

rewards:
  - {name: correct, use: math_accuracy}
  - {name: short, use: length_budget, max_tokens: 256, weight: 0.5, only_if: correct}

gradient_accumulation_steps: 4
steps_per_generation: 16            # Four steps on each batch; with one, the ratio is always 1.
learning_rate: 2e-5
max_steps: 300

importance_sampling_level: sequence
loss_type: grpo
epsilon: 3e-4                       # A ratio averaged over a sequence stays far closer to 1 than a token's.
epsilon_high: 4e-4
