# Grade-school math (GSM8K, Cobbe et al. 2021) with three rewards: a right answer, a boxed one, and a short one.
#   accelerate launch --config_file accelerate_configs/single_gpu.yaml recipes/train.py --config recipes/gsm8k.yaml
# The model is small enough to try on a CPU with --max_steps 3 --eval_size 8, and solves few of the problems. On a GPU,
# add --model_name_or_path Qwen/Qwen2.5-1.5B-Instruct. --dataset_name also takes a local copy, as a folder or a file.
model_name_or_path: HuggingFaceTB/SmolLM2-135M-Instruct
use_peft: true

dataset_name: openai/gsm8k
dataset_config: main
prompt_column: question
system_prompt: 'Solve the problem briefly, and put the final number in \boxed{}.'
eval_size: 128

rewards:
  - {name: correct, use: math_accuracy, answer_column: answer}
  - {name: format, use: regex_format, pattern: '\\boxed\{[^{}]+\}', weight: 0.5}
  - {name: short, use: length_budget, max_tokens: 160, weight: 0.25}

num_generations_eval: 4
gradient_accumulation_steps: 4      # 4 prompts × 8 completions a step, on each device
per_device_eval_batch_size: 32
max_completion_length: 256
learning_rate: 5e-5
max_steps: 300
