# Generate with vLLM on the training GPU. Needs CUDA and the `vllm` extra.
#   trl-multiadv train --config vllm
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

learning_rate: 2e-5
max_steps: 300

use_vllm: true
vllm_gpu_memory_utilization: 0.3    # vLLM's share of the GPU, for its copy of the weights and its cache.
vllm_max_model_length: 1024         # The longest prompt plus max_completion_length.
