# QLoRA: LoRA on a 7B model held in 4 bits. Needs CUDA and the `qlora` extra.
#   trl-multiadv train --config qlora
model_name_or_path: Qwen/Qwen2.5-7B-Instruct
load_in_4bit: true
bnb_4bit_quant_type: nf4
use_bnb_nested_quant: true
use_peft: true

dataset_name: openai/gsm8k
dataset_config: main
prompt_column: question
system_prompt: 'Reason step by step, and put the final number in \boxed{}.'
eval_size: 128

rewards:
  - {name: correct, use: math_accuracy}
  - {name: short, use: length_budget, max_tokens: 256, weight: 0.5, only_if: correct}

learning_rate: 2e-5
max_steps: 300
